/* Completion channels and asynchronous events. */
#include <pthread.h>

#include "blocked.h"
#include "work.h"

static void take_cq_event(const struct end *end)
{
	struct ibv_cq *cq;
	void *context;

	CHECK_OK(ibv_get_cq_event(end->channel, &cq, &context));
	CHECK(cq == end->cq && context == end);
}

static void expect_cq_event(const struct end *end)
{
	CHECK(readable(end->channel->fd, PATIENCE_SECONDS * 1000));
	take_cq_event(end);
	ibv_ack_cq_events(end->cq, 1);
	CHECK(!readable(end->channel->fd, 0));
}

static void expect_no_cq_event(const struct end *end)
{
	CHECK(!readable(end->channel->fd, 30));
}

static void connect_with_receives(int count)
{
	CONNECT(.channel = true);
	AT(B) for (int i = 0; i < count; i++)
		RECEIVE(b, i, 0, 8);
}

CASE(each_arming_gives_one_event, PAIRED WIRED)
{
	connect_with_receives(3);
	AT(A) PERFORM(a, SUCCESS, SEND, 8);
	AT(B) {
		EXPECT(b, 0, SUCCESS);
		CHECK_OK(ibv_req_notify_cq(b->cq, 0));
		expect_no_cq_event(b);
	}
	AT(A) for (int i = 0; i < 2; i++)
		PERFORM(a, SUCCESS, SEND, 8);
	AT(B) {
		expect_cq_event(b);
		EXPECT(b, 1, SUCCESS);
		EXPECT(b, 2, SUCCESS);
		expect_no_cq_event(b);
	}
}

CASE(sender_that_sleeps_is_woken, DATA WIRED)
{
	static const enum ibv_wr_opcode opcodes[] = {SEND, WRITE, READ, FETCH_ADD};

	connect_with_receives(1);
	AT(A) for (size_t i = 0; i < COUNT(opcodes); i++) {
		CHECK_OK(ibv_req_notify_cq(a->cq, 0));
		POST(a, opcodes[i], 8, .id = i);
		expect_cq_event(a);
		EXPECT(a, i, SUCCESS);
	}
}

CASE(solicited_only_waits_for_the_flag_or_an_error, PAIRED WIRED)
{
	connect_with_receives(3);
	AT(B) CHECK_OK(ibv_req_notify_cq(b->cq, 1));
	AT(A) PERFORM(a, SUCCESS, SEND, 8);
	AT(B) expect_no_cq_event(b);
	AT(A) PERFORM(a, SUCCESS, SEND, 8, .flags = IBV_SEND_SOLICITED);
	AT(B) {
		expect_cq_event(b);
		EXPECT(b, 0, SUCCESS);
		EXPECT(b, 1, SUCCESS);
		CHECK_OK(ibv_req_notify_cq(b->cq, 1));
		end_move(b, IBV_QPS_ERR);
		expect_cq_event(b);
	}
}

/* The manual's loop: arm, poll once more, then sleep. A lost wake-up stalls it. */
static void sleep_until_completion(const struct end *end)
{
	struct ibv_wc wc;

	while (!ibv_poll_cq(end->cq, 1, &wc)) {
		CHECK_OK(ibv_req_notify_cq(end->cq, 0));
		if (ibv_poll_cq(end->cq, 1, &wc))
			break;
		take_cq_event(end);
		ibv_ack_cq_events(end->cq, 1);
	}
	CHECK_EQ(wc.status, IBV_WC_SUCCESS);
}

CASE(no_wake_up_is_lost, APART WIRED)
{
	CONNECT(.channel = true);
	struct end *end = here(A) ? a : b;

	for (int round = 0; round < 3000; round++) {
		RECEIVE(end, 0, 0, 8);
		POST(end, SEND, 8, .offset = 8);
		sleep_until_completion(end);
		sleep_until_completion(end);
	}
}

static int get_cq_event(void)
{
	struct ibv_cq *cq;
	void *context;

	return ibv_get_cq_event(a->channel, &cq, &context);
}

static int get_async_event(void)
{
	struct ibv_async_event event;

	return ibv_get_async_event(a->context, &event);
}

/* Raises one event of each kind on `a`, which needs a channel and an SRQ. */
static void raise_events(void)
{
	CHECK_OK(ibv_req_notify_cq(a->cq, 0));
	PERFORM(a, SUCCESS, WRITE, 8);
	end_move(a, IBV_QPS_ERR);
}

static void check_events_still_work(void)
{
	raise_events();
	expect_cq_event(a);
	EXPECT_EVENT(a, QP_LAST_WQE_REACHED);
}

CASE(nonblocking_descriptors_give_eagain, ALONE)
{
	CONNECT(.channel = true, .srq = true);
	set_nonblocking(a->channel->fd, true);
	set_nonblocking(a->context->async_fd, true);
	CHECK_FAILS(get_cq_event(), -1, EAGAIN);
	CHECK_FAILS(get_async_event(), -1, EAGAIN);
	check_events_still_work();
	CHECK_FAILS(get_cq_event(), -1, EAGAIN);
	CHECK_FAILS(get_async_event(), -1, EAGAIN);
	pair_close();
}

static int (*const waits[])(void) = {get_cq_event, get_async_event};

CASE(signal_interrupts_a_wait, ALONE)
{
	CONNECT(.channel = true, .srq = true);
	for (size_t i = 0; i < COUNT(waits); i++)
		check_interruptible(waits[i]);
	check_events_still_work();
}

CASE(waiting_thread_can_be_cancelled, ALONE)
{
	CONNECT(.channel = true, .srq = true);
	for (size_t i = 0; i < COUNT(waits); i++)
		check_cancellable(waits[i]);
	check_events_still_work();
	pair_close();
}

static int destroy_qp(void) { return ibv_destroy_qp(a->qp); }
static int destroy_cq(void) { return ibv_destroy_cq(a->cq); }

CASE(destroy_waits_for_the_acknowledgement, ALONE)
{
	struct ibv_async_event event;
	struct call call;

	CONNECT(.channel = true, .srq = true);
	raise_events();
	take_cq_event(a);
	CHECK_OK(ibv_get_async_event(a->context, &event));

	start_blocked(&call, destroy_qp);
	ibv_ack_async_event(&event);
	CHECK_OK(finish(&call));
	start_blocked(&call, destroy_cq);
	ibv_ack_cq_events(a->cq, 1);
	CHECK_OK(finish(&call));
}

CASE(destroy_discards_events_that_were_never_taken, ALONE)
{
	CONNECT(.channel = true, .srq = true);
	raise_events();
	CHECK(readable(a->channel->fd, PATIENCE_SECONDS * 1000));
	CHECK(readable(a->context->async_fd, PATIENCE_SECONDS * 1000));
	CHECK_OK(destroy_qp());
	CHECK_OK(destroy_cq());
	set_nonblocking(a->channel->fd, true);
	set_nonblocking(a->context->async_fd, true);
	CHECK_FAILS(get_cq_event(), -1, EAGAIN);
	CHECK_FAILS(get_async_event(), -1, EAGAIN);
}

CASE(cq_overrun_by_sends, PAIRED WIRED)
{
	CONNECT(.cqe = 4, .depth = 1024);
	AT(A) {
		for (int i = 0; i <= a->cq->cqe; i++)
			POST(a, WRITE, 8);
		CHECK(EXPECT_EVENT(a, CQ_ERR).element.cq == a->cq);
	}
}

CASE(cq_overrun_by_receives, PAIRED WIRED)
{
	int *capacity = shared(sizeof *capacity);

	pair_open(OPTIONS(.depth = 1024), OPTIONS(.cqe = 4, .depth = 1024));
	pair_connect();
	AT(B) {
		*capacity = b->cq->cqe;
		for (int i = 0; i <= *capacity; i++)
			RECEIVE(b, i, 0, 8);
	}
	AT(A) for (int i = 0; i <= *capacity; i++)
		POST(a, SEND, 8);
	AT(B) CHECK(EXPECT_EVENT(b, CQ_ERR).element.cq == b->cq);
}
