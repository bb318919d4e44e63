/*
 * Timers and retries are what the QP says. A busy machine can make anything late, so the cases check
 * that nothing is early, and that what may not be late is not late every time.
 */
#include "work.h"

enum { RNR_655_MS = 0, RNR_10_US = 1, FOR_EVER = 7, TIMEOUT_1_S = 18, NO_TIMEOUT = 0 };

/* Connects the ends with these members of their attributes in place of the usual ones. */
#define CONNECT_WITH(...) (OPEN(), connect_with((struct ibv_qp_attr){__VA_ARGS__}))

static void raise_with(struct end *end, struct ibv_qp_attr wanted)
{
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
		struct transition move = end_transition(end, state);

		move.attr.min_rnr_timer = wanted.min_rnr_timer;
		move.attr.rnr_retry = wanted.rnr_retry;
		move.attr.timeout = wanted.timeout;
		move.attr.retry_cnt = wanted.retry_cnt;
		CHECK_OK(ibv_modify_qp(end->qp, &move.attr, move.mask));
	}
}

static void connect_with(struct ibv_qp_attr wanted)
{
	AT(A) raise_with(a, wanted);
	AT(B) raise_with(b, wanted);
}

static long milliseconds_since(double start) { return (now() - start) * 1000; }

CASE(rnr_timer_0_is_the_longest_even_with_endless_retries, "local asleep polling" WIRED NATIVE)
{
	double *posted = shared(sizeof *posted);

	CONNECT_WITH(.min_rnr_timer = RNR_655_MS, .rnr_retry = FOR_EVER, .timeout = TIMEOUT_1_S, .retry_cnt = 7);
	check_traffic();
	AT(A) {
		*posted = now();
		POST(a, SEND, 8);
		sleep_us(300 * 1000);
	}
	AT(B) RECEIVE(b, 1, 0, 8);
	AT(A) {
		EXPECT(a, 0, SUCCESS);
		CHECK_THAT(milliseconds_since(*posted), >=, 655);
	}
}

CASE(rnr_timer_1_stays_short_in_a_long_wait, "local+exclusive asleep+exclusive asleep+wire+exclusive" NATIVE)
{
	double *received = shared(sizeof *received);
	int prompt = 0;

	CONNECT_WITH(.min_rnr_timer = RNR_10_US, .rnr_retry = FOR_EVER, .timeout = TIMEOUT_1_S, .retry_cnt = 7);
	for (int round = 0; round < 10; round++) {
		AT(A) {
			POST(a, SEND, 8);
			sleep_us((70 + 3 * round) * 1000);
		}
		AT(B) {
			RECEIVE(b, 1, 0, 8);
			*received = now();
		}
		AT(A) {
			EXPECT(a, 0, SUCCESS);
			prompt += milliseconds_since(*received) < 8;
		}
		AT(B) EXPECT(b, 1, SUCCESS);
	}
	AT(A) CHECK_THAT(prompt, >=, 6);
}

CASE(no_rnr_retry_means_none, "local asleep polling" WIRED NATIVE)
{
	CONNECT_WITH(.min_rnr_timer = RNR_10_US, .rnr_retry = 0, .timeout = TIMEOUT_1_S, .retry_cnt = 7);
	check_traffic();
	AT(B) RECEIVE(b, 1, 0, 8);
	AT(A) {
		POST(a, SEND, 8, .id = 1);
		POST(a, SEND, 8, .id = 2);
		EXPECT(a, 1, SUCCESS);
		sleep_us(60 * 1000);
	}
	AT(B) RECEIVE(b, 2, 0, 8);
	AT(A) EXPECT(a, 2, RNR_RETRY_EXC_ERR);
}

CASE(dead_peer_takes_the_whole_timeout, "asleep" WIRED NATIVE)
{
	CONNECT_WITH(.timeout = TIMEOUT_1_S, .retry_cnt = 1);
	check_traffic();
	AT(A) {
		peer_kill();
		double start = now();

		PERFORM(a, RETRY_EXC_ERR, WRITE, 8);
		CHECK_THAT(milliseconds_since(start), >=, 2147);
	}
}

CASE(timeout_0_waits_for_ever, "asleep" WIRED NATIVE)
{
	CONNECT_WITH(.timeout = NO_TIMEOUT, .retry_cnt = 1);
	check_traffic();
	AT(A) {
		peer_kill();
		POST(a, WRITE, 8);
		sleep_us(1500 * 1000);
		EXPECT_NOTHING(a);
		end_move(a, IBV_QPS_ERR);
		EXPECT(a, 0, WR_FLUSH_ERR);
	}
}

CASE(timeout_0_tries_again_only_after_a_nak, "local asleep" WIRED NATIVE)
{
	OPEN();
	AT(B) end_raise(b, IBV_QPS_INIT);
	AT(A) {
		raise_with(a, (struct ibv_qp_attr){.timeout = NO_TIMEOUT, .retry_cnt = 7});
		POST(a, WRITE, 8, .id = 1);
		sleep_us(500 * 1000);
	}
	AT(B) end_move(b, IBV_QPS_RTR);
	AT(A) {
		sleep_us(500 * 1000);
		EXPECT_NOTHING(a);
		POST(a, WRITE, 8, .id = 2);
		EXPECT(a, 1, SUCCESS);
		EXPECT(a, 2, SUCCESS);
	}
}
