/* Fetch-and-add and compare-and-swap. */
#include "work.h"

static uint64_t *word(const struct end *end)
{
	return (uint64_t *)end->buffer;
}

static uint64_t fetch_add(const struct end *end, uint64_t addend)
{
	PERFORM(end, SUCCESS, FETCH_ADD, 8, .compare_add = addend);
	return *word(end);
}

static uint64_t compare_swap(const struct end *end, uint64_t expected, uint64_t desired)
{
	PERFORM(end, SUCCESS, COMPARE_SWAP, 8, .compare_add = expected, .swap = desired);
	return *word(end);
}

CASE(return_the_old_value, DATA WIRED)
{
	CONNECT();
	AT(B) *word(b) = 0xffffffff;
	AT(A) {
		CHECK_EQ(fetch_add(a, 1), 0xffffffff);
		CHECK_EQ(fetch_add(a, -2), 0x100000000);
		CHECK_EQ(compare_swap(a, 0x1fffffffe, 5), 0xfffffffe);
		CHECK_EQ(compare_swap(a, 0xfffffffe, 0x0102030405060708), 0xfffffffe);
		CHECK_BLANK(a->buffer + 8, a->size - 8);
	}
	AT(B) {
		CHECK_EQ(*word(b), 0x0102030405060708);
		CHECK_BLANK(b->buffer + 8, b->size - 8);
	}
}

enum { RIVALS = 3, INCREMENTS = 1000 };

/* Each rival process has a connection of its own to one word of A. */
static struct contest {
	struct end rival, host;
	_Atomic bool rival_open, host_ready;
} *contest;

static void increment_many_times(void)
{
	struct end *end = &contest->rival;

	end->other = &contest->host;
	end_open(end, OPTIONS());
	contest->rival_open = true;
	WAIT_UNTIL(contest->host_ready);
	end_raise(end, IBV_QPS_RTS);
	for (int done = 0; done < INCREMENTS; done++) {
		uint64_t next = fetch_add(end, 1) + 1;

		done += done + 1 < INCREMENTS && compare_swap(end, next, next + 1) == next;
	}
	end_close(end);
}

static void hold_contest(bool host_polls)
{
	struct contest *contests = shared(RIVALS * sizeof *contests);
	static uint64_t counter;
	pid_t rivals[RIVALS];
	struct ibv_wc wc;

	for (int i = 0; i < RIVALS; i++) {
		contest = &contests[i];
		rivals[i] = spawn(increment_many_times);
	}
	for (contest = contests; contest < contests + RIVALS; contest++) {
		WAIT_UNTIL(contest->rival_open);
		contest->host.other = &contest->rival;
		end_open(&contest->host, OPTIONS());
		end_expose(&contest->host, &counter, sizeof counter, FULL_ACCESS);
		end_raise(&contest->host, IBV_QPS_RTS);
	}
	for (int i = 0; i < RIVALS; i++)
		contests[i].host_ready = true;
	if (host_polls)
		WAIT_UNTIL(ibv_poll_cq(contests->host.cq, 1, &wc) ||
			   __atomic_load_n(&counter, __ATOMIC_RELAXED) >= RIVALS * INCREMENTS / 2);
	for (int i = 0; i < RIVALS; i++)
		CHECK_OK(wait_status(rivals[i]));
	CHECK_EQ(counter, RIVALS * INCREMENTS);
}

CASE(lose_no_update_among_processes, ALONE " " CONFINED("local")) { hold_contest(false); }
CASE(lose_no_update_while_the_target_polls, ALONE " " CONFINED("local")) { hold_contest(true); }
