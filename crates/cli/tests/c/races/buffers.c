/* Races with the adapter's reading and filling of buffers. */
#include <stdlib.h>

#include "race.h"

enum { LENGTH = 6000 };

static void reuse_source(bool fixed, unsigned round, bool is_signalled, unsigned sleep)
{
	AT(B) RECEIVE(b, 1, 0, LENGTH);
	AT(A) {
		fill(a->buffer, LENGTH, round);
		POST(a, SEND, LENGTH, .id = 1, .unsignalled = !is_signalled);
		if (!is_signalled)
			POST(a, WRITE, 0, .id = 1);
		if (sleep)
			sleep_us(sleep);
		if (!fixed)
			memset(a->buffer, 0, LENGTH);
		EXPECT(a, 1, SUCCESS);
	}
	AT(B) {
		EXPECT(b, 1, SUCCESS);
		WRONG_IF(!has_pattern(b->buffer, LENGTH, round));
	}
}

RACE(reuse, "late-read", CONNECT()) { reuse_source(fixed, round, true, 0); }
RACE(reuse_unsignalled, "late-read", CONNECT()) { reuse_source(fixed, round, false, 0); }
RACE(reuse_after_sleep, "late-read", CONNECT()) { reuse_source(fixed, round, true, 1000); }

RACE(early_deregistration, "late-read", CONNECT())
{
	AT(A) {
		struct ibv_mr *mr = MUST(ibv_reg_mr(a->pd, a->buffer, LENGTH, 0));

		POST(a, WRITE, LENGTH, .mr = mr);
		if (!fixed)
			CHECK_OK(ibv_dereg_mr(mr));
		WRONG_IF(NEXT_COMPLETION(a).status != IBV_WC_SUCCESS);
		if (fixed)
			CHECK_OK(ibv_dereg_mr(mr));
	}
	pair_reconnect();
}

/* The sender says over the control socket that its send has completed. */
RACE(unpolled_receive, "late-fill", CONNECT())
{
	AT(B) RECEIVE(b, 1, 0, LENGTH);
	AT(A) {
		fill(a->buffer, LENGTH, round);
		PERFORM(a, SUCCESS, SEND, LENGTH);
	}
	AT(B) {
		if (!fixed)
			WRONG_IF(!has_pattern(b->buffer, LENGTH, round));
		EXPECT(b, 1, SUCCESS);
		CHECK_PATTERN(b->buffer, LENGTH, round);
	}
}

CASE(unpolled_receive_is_common_in_one_process, "local+chaos" NATIVE)
{
	setenv("SOFTVERBS_CHAOS", "late-fill", 1);
	race_is_common(&unpolled_receive);
}

TIMED_RACE(watched_read, "late-fill", CONNECT())
{
	AT(B) {
		fill(b->buffer, LENGTH, round);
		b->buffer[LENGTH] = 1;
	}
	AT(A) {
		memset(a->buffer, 0, LENGTH + 1);
		POST(a, READ, LENGTH + 1, .id = 1);
		if (!fixed) {
			WAIT_UNTIL(__atomic_load_n(&a->buffer[LENGTH], __ATOMIC_ACQUIRE) == 1);
			WRONG_IF(!has_pattern(a->buffer, LENGTH, round));
		}
		EXPECT(a, 1, SUCCESS);
		CHECK_PATTERN(a->buffer, LENGTH, round);
	}
}

static void expose_relaxed_window(void)
{
	CONNECT();
	AT(B) end_expose(b, b->buffer, b->size, FULL_ACCESS | IBV_ACCESS_RELAXED_ORDERING);
}

/* B watches for the last byte of a write, or of a second one behind it. The twin takes an immediate. */
static void watch_flag(bool fixed, unsigned round, bool is_separate)
{
	AT(B) {
		memset(b->buffer, 0, LENGTH + 1);
		if (fixed)
			RECEIVE(b, 1, 2 * LENGTH, 1);
	}
	if (here(A)) {
		fill(a->buffer, LENGTH, round);
		a->buffer[LENGTH] = 1;
		if (is_separate)
			POST(a, WRITE, LENGTH, .unsignalled = true);
		size_t start = is_separate ? LENGTH : 0;
		PERFORM(a, SUCCESS, fixed ? WRITE_IMM : WRITE, LENGTH + 1 - start, .offset = start, .remote_offset = start);
	}
	if (here(B)) {
		if (fixed)
			EXPECT(b, 1, SUCCESS);
		WAIT_UNTIL(__atomic_load_n(&b->buffer[LENGTH], __ATOMIC_ACQUIRE));
		WRONG_IF(!has_pattern(b->buffer, LENGTH, round));
	}
	meet();
	/* The next round must not meet the rest of this one. */
	AT(A) PERFORM(a, SUCCESS, READ, 0);
}

TIMED_RACE(last_byte, "placement", expose_relaxed_window()) { watch_flag(fixed, round, false); }
TIMED_RACE(flag_after_data, "placement", expose_relaxed_window()) { watch_flag(fixed, round, true); }
