/*
 * Named cases. `PROGRAM --list` prints them, and `PROGRAM CASE PEER` runs one.
 *
 * A case lists the settings that it runs in, and each becomes one cargo test. A setting is a peer
 * (see peer.h), then any of these, joined by `+`:
 *
 *   seccomp       process_vm_readv, process_vm_writev and ptrace are refused
 *   undumpable    no process is dumpable, which closes /proc/PID/mem
 *   ethernet      softverbs run --link ethernet
 *   mlx5          softverbs run --adapter mlx5, and likewise for the other profiles
 *   wire          A and B are the hosts --wire 127.0.0.1 and --wire 127.0.0.2
 *   lossy         with wire: the network loses one packet in 20
 *   two_devices   softverbs run --devices 2
 *   chaos         softverbs run --chaos --seed 1
 *   timed         softverbs run --rate 2Gb/s --delay 20us
 *   slow          softverbs run --rate 100Mb/s --delay 5ms
 *   valgrind      under memcheck, whose errors fail the case
 *   exclusive     no other case runs meanwhile
 *   full          it takes long, so only `scripts/test --full` runs it
 *   shared_fabric not isolated: run twice on the default fabric
 *
 * `scripts/test --full` also runs the first case of each file under memcheck, and
 * SOFTVERBS_TEST_VALGRIND=1 runs all so. Both pass over a case that lists NATIVE.
 */
#pragma once

#include "check.h"
#include "peer.h"

#define CONFINED(peer) peer "+seccomp " peer "+undumpable " peer "+seccomp+undumpable"

/* One process. */
#define ALONE "local"
/* Two processes, for a case that itself decides what B does and when. */
#define APART "asleep " CONFINED("asleep")
/* Every way in which an operation can reach its target. */
#define PAIRED "local asleep polling stopped asleep+seccomp+undumpable"
/* The same and more, for a case that is about the bytes. */
#define DATA "local polling spinning stopped stopped+seccomp polling+seccomp+undumpable " APART
/* One more, for a case that also holds between two hosts. */
#define WIRED " asleep+wire"
/* And one for a case that also holds when packets are lost. */
#define LOSSY " asleep+wire+lossy"
/* Not for memcheck: it is too heavy, minds the clock, or does on purpose what that reports. */
#define NATIVE " native"

/* In the setting `slow`, the least that these bytes take to cross so many cables, in microseconds. */
static inline long slow_us(int cables, size_t bytes) { return 5000 * cables + bytes * 8 / 100; }

struct test_case {
	const char *file, *name, *settings;
	void (*run)(void);
	struct test_case *next;
};

void add_case(struct test_case *);

#define CASE(name, settings)                                                                      \
	static void case_##name(void);                                                            \
	__attribute__((constructor)) static void add_##name(void)                                 \
	{                                                                                         \
		static struct test_case entry = {__FILE__, #name, settings, case_##name, NULL};   \
		add_case(&entry);                                                                 \
	}                                                                                         \
	static void case_##name(void)
