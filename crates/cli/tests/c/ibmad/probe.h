/* Prints what a libibmad does, so that two of them can be compared line by line. */
#pragma once

#include <stdbool.h>

#include <infiniband/mad.h>
#include <infiniband/umad.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* The same bytes in every run. */
void seed(int value);
void fill(void *bytes, size_t size);
void show(const char *label, const void *bytes, size_t size);

void probe_fields(void);
void probe_dumps(void);
void probe_calls(void);

/* What the scripted libibumad does with each of the next requests: Answer, Lose, Redirect, answer
 * with an Error status, or answer after a Stale MAD. It answers when the script has run out. */
void script(const char *steps);
/* For calls in which rdma-core sends whatever was on its stack. */
extern bool ignore_smp_data;
/* Queues a request for a server to receive. */
void incoming(int class, int method);
