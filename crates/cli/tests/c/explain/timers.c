/* Waits and failures that come of a QP's own attributes. */
#include "said.h"

/* Connects the ends, with a statement that changes `attr`. */
#define HEAR_WITH(change, ...)                                                                    \
	do {                                                                                      \
		listen_in();                                                                      \
		OPEN(__VA_ARGS__);                                                                \
		for (enum side side = A; side <= B; side++)                                       \
			AT(side) for (int state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {  \
				struct transition move = end_transition(side == A ? a : b, state); \
				struct ibv_qp_attr *attr = &move.attr;                            \
                                                                                                  \
				change;                                                           \
				CHECK_OK(ibv_modify_qp((side == A ? a : b)->qp, attr, move.mask)); \
			}                                                                         \
	} while (0)

CASE(the_longest_rnr_timer, "local asleep" WIRED)
{
	HEAR_WITH(attr->min_rnr_timer = 0);
	AT(A) {
		POST(a, SEND, 8);
		SAID("*found no receive, and is retried after 655ms: " QPN " has min_rnr_timer 0, *", b->qpn);
	}
}

CASE(no_timeout_and_a_dead_peer, "asleep" WIRED)
{
	HEAR_WITH(attr->timeout = 0);
	AT(A) {
		peer_kill();
		POST(a, WRITE, 8);
		SAID("*IBV_WR_RDMA_WRITE (wr_id 0) on * gets no answer, and waits for ever (timeout 0): *");
	}
}

CASE(too_many_reads, "local stopped")
{
	struct request reads[2];

	HEAR_WITH(attr->max_dest_rd_atomic = 1, .size = MIB);
	AT(A) {
		PREPARE(&reads[0], a, READ, MIB);
		PREPARE(&reads[1], a, READ, MIB, .id = 1);
		reads[0].wr.next = &reads[1].wr;
		CHECK_OK(submit(a, reads));
		EXPECT(a, 0, SUCCESS);
		EXPECT(a, 1, REM_INV_REQ_ERR);
		SAID("*IBV_WC_REM_INV_REQ_ERR: " QPN " of * has max_dest_rd_atomic 1, but *max_rd_atomic*", b->qpn);
	}
}
