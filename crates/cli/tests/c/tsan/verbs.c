/* Threads that hand data to each other through the adapter, with no lock of their own. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "work.h"

enum { ROUNDS = 40, LENGTH = KIB, RACE_FOUND = 66 };

#define ONE_PROCESS ALONE " local+wire" NATIVE

static pthread_t start(void *(*body)(void *))
{
	pthread_t thread;

	CHECK_OK(pthread_create(&thread, NULL, body, NULL));
	return thread;
}

/* A note that the poster writes, and that whoever gets the completion reads and frees. */
static uint64_t new_note(int round)
{
	int *note = MUST(malloc(sizeof *note));

	*note = round;
	return (uintptr_t)note;
}

static void check_note(struct ibv_wc wc, int round)
{
	int *note = (int *)(uintptr_t)wc.wr_id;

	CHECK_EQ(wc.status, IBV_WC_SUCCESS);
	CHECK_EQ(*note, round);
	free(note);
}

static void *post_receives(__attribute__((unused)) void *argument)
{
	for (int round = 0; round < ROUNDS; round++) {
		memset(b->buffer + round * LENGTH, 0, LENGTH);
		RECEIVE(b, new_note(round), round * LENGTH, LENGTH);
	}
	return NULL;
}

static int message[ROUNDS];

static void *post_sends(__attribute__((unused)) void *argument)
{
	for (int round = 0; round < ROUNDS; round++) {
		message[round] = round;
		fill(a->buffer + round * LENGTH, LENGTH, round);
		POST(a, SEND, LENGTH, .id = new_note(round), .offset = round * LENGTH);
	}
	return NULL;
}

static void *poll_sends(__attribute__((unused)) void *argument)
{
	for (int round = 0; round < ROUNDS; round++) {
		check_note(NEXT_COMPLETION(a), round);
		memset(a->buffer + round * LENGTH, 0, LENGTH);
	}
	return NULL;
}

static void *poll_receives(__attribute__((unused)) void *argument)
{
	for (int round = 0; round < ROUNDS; round++) {
		check_note(NEXT_COMPLETION(b), round);
		CHECK_PATTERN(b->buffer + round * LENGTH, LENGTH, round);
		CHECK_EQ(message[round], round);
	}
	return NULL;
}

static void hand_over(struct options options)
{
	pair_open(options, options);
	pair_connect();
	pthread_t threads[] = {start(poll_sends), start(poll_receives), start(post_receives), start(post_sends)};

	for (size_t i = 0; i < COUNT(threads); i++)
		CHECK_OK(pthread_join(threads[i], NULL));
	pair_close();
}

CASE(one_thread_posts_and_another_polls, ONE_PROCESS)
{
	hand_over(OPTIONS());
	hand_over(OPTIONS(.srq = true));
	hand_over(OPTIONS(.extended_cq = true));
}

CASE(two_processes_exchange_data, "asleep polling stopped" WIRED NATIVE)
{
	CONNECT();
	check_traffic();
	AT(A) PERFORM(a, REM_ACCESS_ERR, WRITE, 8, .remote_offset = b->size);
	pair_close();
}

static void *build_requests(__attribute__((unused)) void *argument)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a->qp);

	ibv_wr_start(qp);
	qp->wr_id = new_note(0);
	qp->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_rdma_write(qp, b->window.rkey, b->window.address);
	ibv_wr_set_sge(qp, a->mr->lkey, (uintptr_t)a->buffer, 8);
	CHECK_OK(ibv_wr_complete(qp));
	return NULL;
}

CASE(threads_share_an_extended_qp, ONE_PROCESS)
{
	CONNECT(.send_ops = IBV_QP_EX_WITH_RDMA_WRITE);
	pthread_t threads[] = {start(build_requests), start(build_requests)};

	for (size_t i = 0; i < COUNT(threads); i++)
		check_note(NEXT_COMPLETION(a), 0);
	for (size_t i = 0; i < COUNT(threads); i++)
		CHECK_OK(pthread_join(threads[i], NULL));
}

static int events_seen;
/* Relaxed, so that it orders nothing. */
static atomic_bool has_event;

static int wait_for_event(void)
{
	struct ibv_cq *cq;
	void *context;

	return ibv_get_cq_event(a->channel, &cq, &context);
}

static void *handle_event(__attribute__((unused)) void *argument)
{
	CHECK_OK(wait_for_event());
	atomic_store_explicit(&has_event, true, memory_order_relaxed);
	events_seen = message[0];
	ibv_ack_cq_events(a->cq, 1);
	return NULL;
}

CASE(an_event_and_its_acknowledgement_order_threads, ONE_PROCESS)
{
	CONNECT(.channel = true);
	CHECK_OK(ibv_req_notify_cq(a->cq, 0));
	pthread_t thread = start(handle_event);

	message[0] = 1;
	POST(a, WRITE, 8);
	WAIT_UNTIL(atomic_load_explicit(&has_event, memory_order_relaxed));
	end_destroy_qp(a);
	CHECK_OK(ibv_destroy_cq(a->cq));
	CHECK_EQ(events_seen, 1);
	CHECK_OK(pthread_join(thread, NULL));
}

static void open_and_close(void)
{
	CHECK_OK(ibv_close_device(open_device(0)));
}

CASE(a_child_opens_the_device_too, ALONE NATIVE)
{
	open_device(0);
	CHECK_OK(wait_status(spawn(open_and_close)));
}

static atomic_bool has_acted;
static int *volatile contested;
static void (*mistake)(void);

static void *read_after_completion(__attribute__((unused)) void *argument)
{
	WAIT_UNTIL(atomic_load_explicit(&has_acted, memory_order_relaxed));
	NEXT_COMPLETION(a);
	message[0] = *contested;
	return NULL;
}

static void race(void)
{
	/* The report is expected. */
	CHECK_OK(close(STDERR_FILENO));
	CONNECT();
	contested = MUST(calloc(1, sizeof *contested));
	pthread_t thread = start(read_after_completion);

	mistake();
	atomic_store_explicit(&has_acted, true, memory_order_relaxed);
	CHECK_OK(pthread_join(thread, NULL));
	exit(0);
}

static void write_before_posting(void)
{
	*contested = 1;
	POST(a, WRITE, 8);
}

static void write_after_posting(void)
{
	POST(a, WRITE, 8);
	*contested = 1;
}

static void free_after_posting(void)
{
	POST(a, WRITE, 8);
	free(contested);
}

static void write_before_posting_elsewhere(void)
{
	write_after_posting();
	POST(b, WRITE, 8);
}

static int status_of(void (*function)(void))
{
	mistake = function;
	return WEXITSTATUS(wait_status(spawn(race)));
}

CASE(the_programs_own_races_are_reported, ALONE NATIVE)
{
	CHECK_EQ(status_of(write_before_posting), 0);
	CHECK_EQ(status_of(write_after_posting), RACE_FOUND);
	CHECK_EQ(status_of(free_after_posting), RACE_FOUND);
	CHECK_EQ(status_of(write_before_posting_elsewhere), RACE_FOUND);
}

static _Atomic(int *) recycled;

static void *use_a_mapping(__attribute__((unused)) void *argument)
{
	int *page = (int *)map_blank(KIB);

	*page = 1;
	CHECK_OK(munmap(page, KIB));
	atomic_store_explicit(&recycled, page, memory_order_relaxed);
	return NULL;
}

/* The library stands between the program and the sanitizer's `mmap`, which must still see it. */
CASE(a_recycled_address_is_no_race, ALONE NATIVE)
{
	OPEN();
	pthread_t thread = start(use_a_mapping);
	int *page;

	WAIT_UNTIL((page = atomic_load_explicit(&recycled, memory_order_relaxed)));
	if (mmap(page, KIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != page)
		skip("something else has taken the address");
	*page = 2;
	CHECK_OK(pthread_join(thread, NULL));
}
