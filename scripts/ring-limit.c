/*
 * The bandwidth that this host allows for two copies through a shared ring, with none of a
 * transport's logic. For scripts/bench.
 *
 *   ring-limit SENDER_CORE RECEIVER_CORE
 *
 * It prints the mean of the faster of two runs: one with ordinary stores into the ring and, on x86-64,
 * one with stores that go around the caches.
 */
#define _GNU_SOURCE
#include <err.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#ifdef __x86_64__
#include <emmintrin.h>
#endif

enum { MESSAGE = 1 << 20, FRAGMENT = 32 << 10, SLOTS = MESSAGE / FRAGMENT, FRAGMENTS = 2000 * SLOTS };

static struct {
	_Alignas(128) atomic_long filled;
	_Alignas(128) atomic_long emptied;
	_Alignas(4096) char slots[SLOTS][FRAGMENT];
} *ring;
static _Alignas(4096) char message[SLOTS][FRAGMENT];

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

static void fill(char *slot, const char *data, bool streams)
{
#ifdef __x86_64__
	if (streams) {
#pragma GCC unroll 4
		for (int at = 0; at < FRAGMENT; at += 16)
			_mm_stream_si128((__m128i *)(slot + at), _mm_load_si128((const __m128i *)(data + at)));
		_mm_sfence();
		return;
	}
#endif
	memcpy(slot, data, FRAGMENT);
}

static double send_from(long first, bool streams)
{
	double start = now();

	for (long i = first; i < first + FRAGMENTS; i++) {
		while (i - ring->emptied == SLOTS)
			;
		fill(ring->slots[i % SLOTS], message[i % SLOTS], streams);
		atomic_store_explicit(&ring->filled, i + 1, memory_order_release);
	}
	return 1e-9 * FRAGMENTS * FRAGMENT / (now() - start);
}

static void receive_all(void)
{
	for (long i = 0; i < 2 * FRAGMENTS; i++) {
		while (ring->filled == i)
			;
		memcpy(message[i % SLOTS], ring->slots[i % SLOTS], FRAGMENT);
		atomic_store_explicit(&ring->emptied, i + 1, memory_order_release);
	}
}

int main(int argc, char **argv)
{
	cpu_set_t core;
	int status;

	if (argc != 3)
		errx(2, "usage: ring-limit SENDER_CORE RECEIVER_CORE");
	ring = mmap(NULL, sizeof *ring, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
	if (ring == MAP_FAILED)
		err(1, "mmap");
	pid_t receiver = fork();

	alarm(60); /* Neither side spins for ever on one that has died. */
	CPU_ZERO(&core);
	CPU_SET(atoi(argv[receiver ? 1 : 2]), &core);
	if (receiver < 0 || sched_setaffinity(0, sizeof core, &core))
		err(1, "starting on a core");
	memset(message, 1, sizeof message);
	if (!receiver) {
		receive_all();
		return 0;
	}
	double cached = send_from(0, false), streamed = send_from(FRAGMENTS, true);

	printf("ring_bw %.3f GB/s\n", cached > streamed ? cached : streamed);
	return wait(&status) < 0 || status;
}
