/* Timestamps, overruns that are ignored, and moderated events. */
#include <time.h>

#include "work.h"

enum { TIMES = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK };

static void replace_cq(struct end *end, struct ibv_cq_init_attr_ex attr)
{
	end_destroy_qp(end);
	CHECK_OK(ibv_destroy_cq(end->cq));
	attr.comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS;
	end->cq_ex = MUST(ibv_create_cq_ex(end->context, &attr));
	end->cq = ibv_cq_ex_to_cq(end->cq_ex);
	end_create_qp(end);
}

static uint64_t ticks(const struct end *end)
{
	struct ibv_values_ex values = {.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};

	CHECK_OK(ibv_query_rt_values_ex(end->context, &values));
	CHECK_EQ(values.comp_mask, IBV_VALUES_MASK_RAW_CLOCK);
	return values.raw_clock.tv_nsec;
}

static uint64_t wall_clock(void)
{
	struct timespec time;

	CHECK_OK(clock_gettime(CLOCK_REALTIME, &time));
	return time.tv_sec * 1000000000ull + time.tv_nsec;
}

CASE(timestamp_is_when_the_completion_came, PAIRED)
{
	uint64_t before = 0, wall_before = 0;

	OPEN(.channel = true);
	AT(B) replace_cq(b, (struct ibv_cq_init_attr_ex){.cqe = 8, .channel = b->channel, .wc_flags = TIMES});
	pair_connect();
	AT(B) {
		RECEIVE(b, 1, 0, 8);
		CHECK_OK(ibv_req_notify_cq(b->cq, 0));
		wall_before = wall_clock();
		before = ticks(b);
	}
	AT(A) PERFORM(a, SUCCESS, SEND, 8);
	AT(B) {
		CHECK(readable(b->channel->fd, PATIENCE_SECONDS * 1000));
		uint64_t after = ticks(b);

		settle();
		CHECK_OK(ibv_start_poll(b->cq_ex, &(struct ibv_poll_cq_attr){0}));
		uint64_t stamp = ibv_wc_read_completion_ts(b->cq_ex);
		uint64_t wall = ibv_wc_read_completion_wallclock_ns(b->cq_ex);

		ibv_end_poll(b->cq_ex);
		CHECK(before < stamp && stamp < after);
		CHECK(wall_before < wall && wall < wall_clock());
	}
}

CASE(clock_runs_at_the_advertised_rate, ALONE)
{
	struct ibv_device_attr_ex attr;

	OPEN();
	CHECK_OK(ibv_query_device_ex(a->context, NULL, &attr));
	double start = now();
	uint64_t first = ticks(a);

	sleep_us(2000);
	double milliseconds = (double)((ticks(a) - first) & attr.completion_timestamp_mask) / attr.hca_core_clock;

	CHECK(milliseconds >= 2 && milliseconds <= (now() - start) * 1000);
}

CASE(ignored_overrun_keeps_the_newest, "asleep")
{
	const int count = 10, flags = IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN | IBV_CREATE_CQ_ATTR_SINGLE_THREADED;

	OPEN();
	AT(B) replace_cq(b, (struct ibv_cq_init_attr_ex){.cqe = 3, .flags = flags});
	pair_connect();
	AT(B) for (int id = 0; id < count; id++)
		RECEIVE(b, id, 0, 8);
	AT(A) for (int id = 0; id < count; id++)
		PERFORM(a, SUCCESS, SEND, 8);
	AT(B) {
		/* Arming brings the CQ up to date. */
		CHECK_OK(ibv_req_notify_cq(b->cq, 0));
		for (int id = count - b->cq->cqe; id < count; id++)
			EXPECT(b, id, SUCCESS);
		CHECK(!readable(b->context->async_fd, 0));
	}
	check_traffic();
}

static void moderate(uint16_t count, uint16_t microseconds)
{
	struct ibv_modify_cq_attr attr = {IBV_CQ_ATTR_MODERATE, {count, microseconds}};

	CHECK_OK(ibv_modify_cq(b->cq, &attr));
	CHECK_OK(ibv_req_notify_cq(b->cq, 0));
}

static void take_event(void)
{
	struct ibv_cq *cq;
	void *context;

	CHECK(readable(b->channel->fd, PATIENCE_SECONDS * 1000));
	CHECK_OK(ibv_get_cq_event(b->channel, &cq, &context));
	ibv_ack_cq_events(cq, 1);
}

CASE(lone_completion_waits_for_the_period, "asleep stopped")
{
	double start = 0;

	CONNECT(.channel = true);
	AT(B) {
		RECEIVE(b, 1, 0, 8);
		moderate(8, 60000);
		start = now();
	}
	AT(A) PERFORM(a, SUCCESS, SEND, 8);
	AT(B) {
		take_event();
		CHECK(now() - start >= 0.06);
		EXPECT(b, 1, SUCCESS);
	}
}

CASE(count_ends_the_wait, ALONE)
{
	OPEN(.channel = true);
	/* Here a receive completes during its post. */
	end_move(b, IBV_QPS_INIT);
	end_move(b, IBV_QPS_ERR);
	moderate(3, 60000);
	double start = now();

	for (int id = 0; id < 2; id++)
		RECEIVE(b, id, 0, 8);
	CHECK(!readable(b->channel->fd, 0) || now() - start >= 0.06);
	RECEIVE(b, 2, 0, 8);
	CHECK(readable(b->channel->fd, 0));
	take_event();
	moderate(0, 0);
	RECEIVE(b, 3, 0, 8);
	CHECK(readable(b->channel->fd, 0));
	take_event();
	CHECK(!readable(b->channel->fd, 100));
}
