/* What the soak's supervisor and its workers share. Each worker is a client of every other. */
#pragma once

#include <stdatomic.h>

#include "work.h"

/* The first workers are survivors: they are stopped at times, but never killed. */
enum { SURVIVORS = 2, WORKERS = 5 };

/* One side's half of a connection. It counts once `serial` is that of the call. */
struct half {
	_Atomic uint32_t qpn, rkey;
	_Atomic uint64_t address, serial;
};

struct board {
	/* By client, then server. */
	struct half calls[WORKERS][WORKERS], answers[WORKERS][WORKERS];
	/* Odd from just before a worker is killed until its successor starts. */
	_Atomic uint32_t lives[WORKERS];
	/* Checked operations, by client and server. */
	_Atomic uint64_t rounds[WORKERS][WORKERS];
	_Atomic uint64_t serial;
	_Atomic bool ending;
	_Atomic int finished;
};

extern struct board *board;

/* Runs until the soak ends, then checks that the process holds nothing any more. */
void work_as(int worker, uint64_t seed);
