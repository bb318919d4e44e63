/*
 * The two sides of a case, A and B, and the processes that play them.
 *
 * Both processes run the whole case. `AT(side) statement` runs in that side's process alone, while
 * the other waits on a control socket, so a case reads from top to bottom as one story. Code outside
 * such a step runs in both. A is the first process, and B its child from before any verbs call.
 */
#pragma once

#include <sys/types.h>

#include "check.h"

enum side { A, B };

/* What B does during the steps of A. */
enum peer {
	PEER_LOCAL,    /* there is no second process: one plays both sides */
	PEER_ASLEEP,   /* blocks in the kernel */
	PEER_SPINNING, /* spins on memory and calls nothing */
	PEER_POLLING,  /* calls `peer_poll` over and over */
	PEER_STOPPED,  /* is stopped by SIGSTOP, as in a debugger */
};

extern enum peer peer;
extern void (*peer_poll)(void);

enum peer peer_named(const char *name);
/* Returns in both processes. A case that began as PEER_LOCAL may call these itself, many times. */
void peer_start(enum peer);
/* Returns in A alone, once B has ended well or been killed. */
void peer_finish(void);

/* For A to call. Each returns when it has taken effect. */
void peer_stop(void);
void peer_resume(void);
void peer_kill(void);

/* Whether this process plays the side. `if (here(side))` runs without making the other wait. */
bool here(enum side);
/* Waits until both processes are here. */
void meet(void);

bool step_begin(enum side, const char *where);
bool step_end(enum side);
#define AT(side) for (bool ours_ = step_begin(side, HERE); ours_; ours_ = step_end(side))

/* Zeroed memory that all processes see. Call it outside any step, so that both get the same. */
void *shared(size_t size);

/* Runs `body` in a further child, which does not outlive this process. */
pid_t spawn(void (*body)(void));
int wait_status(pid_t);
