/* While both sides poll, a message costs no system call and no allocation. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "work.h"

/* Of both processes together, in shared memory. */
static struct tally {
	atomic_long system_calls, allocations;
} *tally;

/* These stand in for the allocator's entry points in every library of the program. */
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t);

static void *counted(void *block)
{
	if (tally)
		tally->allocations++;
	return block;
}

void *malloc(size_t size) { return counted(__libc_malloc(size)); }
void *calloc(size_t count, size_t size) { return counted(__libc_calloc(count, size)); }
void *realloc(void *block, size_t size) { return counted(__libc_realloc(block, size)); }

int posix_memalign(void **block, size_t alignment, size_t size)
{
	return (*block = counted(__libc_memalign(alignment, size))) ? 0 : ENOMEM;
}

static atomic_int listener;

/* Starts before the filter does, so its own calls are not counted. */
static void *count_and_continue(__attribute__((unused)) void *unused)
{
	WAIT_UNTIL(listener);
	for (;;) {
		struct seccomp_notif call = {0};

		if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call))
			continue;
		tally->system_calls++;
		ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND,
		      &(struct seccomp_notif_resp){.id = call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE});
	}
	return NULL;
}

/* Counts for this thread and all that it starts from now on. */
static void count_system_calls(void)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		/* Reading the clock is a system call only where the machine has no vDSO clock. */
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clock_gettime, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
	};
	struct sock_fprog filter = {COUNT(rules), rules};
	pthread_t counter;

	CHECK_OK(pthread_create(&counter, NULL, count_and_continue, NULL));
	CHECK_OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &filter);
	CHECK_THAT(listener, >, 0);
}

static void pin_to_own_core(void)
{
	cpu_set_t cores;
	int wanted = here(A) ? 0 : 1;

	CHECK_OK(sched_getaffinity(0, sizeof cores, &cores));
	if (CPU_COUNT(&cores) < 2)
		skip("needs two cores");
	for (int core = 0, seen = 0; core < CPU_SETSIZE; core++)
		if (CPU_ISSET(core, &cores) && seen++ != wanted)
			CPU_CLR(core, &cores);
	CHECK_OK(sched_setaffinity(0, sizeof cores, &cores));
}

/* Both sides send at once, and each waits for its own completion and the other's message. */
static void exchange(const struct end *end, enum ibv_wr_opcode opcode, size_t length)
{
	struct ibv_wc wc;

	POST(end, opcode, length, .offset = 8 * KIB);
	for (int completions = 0; completions < 2; completions++) {
		while (!ibv_poll_cq(end->cq, 1, &wc)) {
		}
		CHECK_EQ(wc.status, IBV_WC_SUCCESS);
		if (wc.opcode & IBV_WC_RECV)
			RECEIVE(end, 0, 0, 8 * KIB);
	}
}

/*
 * A side that loses its core is not polling, and its peer rightly turns to the kernel. So the claim
 * is about the quietest of many batches: a cost per message would show in every one.
 */
static void check_overhead(enum ibv_qp_type type, enum ibv_wr_opcode opcode, size_t length)
{
	enum { BATCHES = 200, EXCHANGES = 500, ALLOWED = EXCHANGES / 20 };
	long *fewest = shared(sizeof *fewest);

	tally = shared(sizeof *tally);
	pin_to_own_core();
	count_system_calls();
	CONNECT(.type = type);
	struct end *end = here(A) ? a : b;

	for (int i = 0; i < 16; i++)
		RECEIVE(end, 0, 0, 8 * KIB);
	AT(A) {
		CHECK(tally->system_calls > 0 && tally->allocations > 0);
		*fewest = INT32_MAX;
	}
	for (int batch = 0; batch < BATCHES && *fewest > ALLOWED; batch++) {
		meet();
		long before = tally->system_calls + tally->allocations;

		for (int i = 0; i < EXCHANGES; i++)
			exchange(end, opcode, length);
		long spent = tally->system_calls + tally->allocations - before;

		AT(A) *fewest = spent < *fewest ? spent : *fewest;
	}
	if (*fewest > ALLOWED)
		fail(HERE, "%d messages cost at least %ld; in all, %ld system calls and %ld allocations",
		     2 * EXCHANGES, *fewest, (long)tally->system_calls, (long)tally->allocations);
}

CASE(rc_sends, "asleep+exclusive" NATIVE) { check_overhead(IBV_QPT_RC, SEND, 8); }
CASE(rc_writes, "asleep+exclusive" NATIVE) { check_overhead(IBV_QPT_RC, WRITE_IMM, 4 * KIB); }
CASE(ud_sends, "asleep+exclusive" NATIVE) { check_overhead(IBV_QPT_UD, SEND, KIB); }
