/* A responder answers only max_dest_rd_atomic reads at once. Soft-RoCE does not count them. */
#include "work.h"

enum { READS = 16 };

static void connect_with_depths(uint8_t max_rd_atomic, uint8_t max_dest_rd_atomic)
{
	OPEN(.size = MIB);
	for (enum side side = A; side <= B; side++)
		AT(side) for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
			struct end *end = side == A ? a : b;
			struct transition move = end_transition(end, state);

			move.attr.max_rd_atomic = max_rd_atomic;
			move.attr.max_dest_rd_atomic = max_dest_rd_atomic;
			CHECK_OK(ibv_modify_qp(end->qp, &move.attr, move.mask));
		}
}

static void post_chain(unsigned flags)
{
	struct request requests[READS];

	for (int i = 0; i < READS; i++) {
		PREPARE(&requests[i], a, READ, MIB, .id = i, .flags = flags);
		requests[i].wr.next = i + 1 < READS ? &requests[i + 1].wr : NULL;
	}
	CHECK_OK(submit(a, requests));
}

static void read_in_a_chain(uint8_t max_rd_atomic, uint8_t max_dest_rd_atomic, unsigned flags, int successes)
{
	connect_with_depths(max_rd_atomic, max_dest_rd_atomic);
	AT(A) {
		post_chain(flags);
		for (int i = 0; i < READS; i++)
			expect(HERE, a, i, i < successes ? IBV_WC_SUCCESS : i == successes ? IBV_WC_REM_INV_REQ_ERR : IBV_WC_WR_FLUSH_ERR);
	}
	AT(B) CHECK_EQ(end_state(b), successes < READS ? IBV_QPS_ERR : IBV_QPS_RTS);
}

CASE(second_long_read_is_refused, PAIRED WIRED) { read_in_a_chain(READS, 1, 0, 1); }
CASE(fifth_long_read_is_refused, "asleep" WIRED) { read_in_a_chain(READS, 4, 0, 4); }
CASE(requester_keeps_to_its_own_depth, "asleep" WIRED) { read_in_a_chain(2, 2, 0, READS); }
CASE(fenced_reads_do_not_overlap, "asleep" WIRED) { read_in_a_chain(READS, 1, IBV_SEND_FENCE, READS); }

static void read_at_intervals(int microseconds)
{
	connect_with_depths(READS, 1);
	AT(A) {
		for (int i = 0; i < READS; i++) {
			POST(a, READ, MIB, .id = i);
			sleep_us(microseconds);
		}
		for (int i = 0; i < READS; i++)
			EXPECT(a, i, SUCCESS);
		for (int i = 0; i < READS; i++)
			PERFORM(a, SUCCESS, READ, MIB);
	}
}

CASE(reads_that_are_far_apart_do_not_overlap, PAIRED WIRED) { read_at_intervals(1000); }
/* An adapter answers each in 84 microseconds. Here they queue up, which is not the program's fault. */
CASE(reads_overlap_by_the_pace_of_an_adapter, PAIRED WIRED) { read_at_intervals(100); }
