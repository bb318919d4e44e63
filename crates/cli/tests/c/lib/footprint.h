/* What this process holds. */
#pragma once

#include <stddef.h>

size_t threads(void);
size_t descriptors(void);
/* If the process has another number of them, this fails and says what each one is. */
void check_descriptors(const char *where, size_t expected);
#define CHECK_DESCRIPTORS(expected) check_descriptors(HERE, expected)
/* Those of the adapter's shared memory. */
size_t shared_mappings(void);
