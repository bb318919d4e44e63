/* What this process holds. */
#pragma once

#include <stddef.h>

size_t threads(void);
size_t descriptors(void);
/* Those of the adapter's shared memory. */
size_t shared_mappings(void);
