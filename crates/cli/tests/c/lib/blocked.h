/* Calls that block. */
#pragma once

#include <pthread.h>

#include "check.h"

/* A call that runs in a thread of its own. */
struct call {
	int (*function)(void);
	pthread_t thread;
	int result, error;
	_Atomic bool returned;
};

/* Checks that the call does not return by itself. */
void start_blocked(struct call *, int (*function)(void));
/* Waits for the call, and returns its result. */
int finish(struct call *);

/* Each starts the call, and checks that it ends as `read` would. */
void check_interruptible(int (*function)(void));
void check_cancellable(int (*function)(void));
