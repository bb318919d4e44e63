/* Completions that a real adapter has failed. */
#include "real.h"

static void check_one_among_many(void)
{
	AT(A) {
		/* They all have one wr_id, so only their order tells which has failed. */
		for (int turn = 0; turn < 200; turn++)
			PERFORM(a, SUCCESS, WRITE, 8, .id = 7);
		POST(a, WRITE, 8, .id = 7, .unsignalled = true);
		POST(a, WRITE, 100, .id = 7, .offset = 16, .remote_offset = b->size - 96, .unsignalled = true);
		POST(a, WRITE, 24, .id = 7);
		EXPECT(a, 7, REM_ACCESS_ERR);
		SAID("*IBV_WR_RDMA_WRITE (wr_id 7) on " QPN " failed with IBV_WC_REM_ACCESS_ERR: * is outside the MR with "
		     "rkey %#x in real*; it ends 4 bytes too far*", a->qpn, b->window.rkey);
		SAID("softverbs:   it was posted with %p..* (100 bytes) with lkey %#x, remote_addr %#lx, rkey %#x",
		     a->buffer + 16, a->mr->lkey, b->window.address + b->size - 96, b->window.rkey);
		SAID("softverbs:   " QPN " on rxe0 port 1: RC, connected to " QPN " at GID 10.77.0.2, from GID index 1 *"
		     "timeout 20, retry_cnt 7, *", a->qpn, b->qpn);
	}
}

CASE(a_range_beside_the_registered_one, BOTH)
{
	HEAR();
	check_one_among_many();
	if (peer != PEER_LOCAL)
		AT(B) SAID("*" QPN " broke with IBV_EVENT_QP_ACCESS_ERR on IBV_WR_RDMA_WRITE from *4 bytes too far*", b->qpn);
}

CASE(the_same_through_the_extended_interfaces, "asleep")
{
	HEAR(EXTENDED);
	check_one_among_many();
}

CASE(a_peer_on_another_host_gets_the_likely_causes, "asleep")
{
	ELSEWHERE();
	HEAR();
	AT(B) end_expose(b, b->buffer, 64, IBV_ACCESS_LOCAL_WRITE);
	AT(A) {
		PERFORM(a, REM_ACCESS_ERR, READ, 8);
		SAID("*IBV_WC_REM_ACCESS_ERR: " QPN " at GID 10.77.0.2 refused the rkey, the range or the access; *", b->qpn);
	}
}

CASE(a_region_that_lacks_the_right, "asleep")
{
	HEAR();
	AT(B) end_expose(b, b->buffer, 64, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ);
	AT(A) {
		PERFORM(a, REM_ACCESS_ERR, WRITE, 8);
		SAID("*failed with *: the MR with rkey * lacks IBV_ACCESS_REMOTE_WRITE; *");
	}
}

CASE(a_region_that_is_gone, "asleep")
{
	HEAR();
	AT(B) CHECK_OK(ibv_dereg_mr(end_expose(b, b->buffer, 64, FULL_ACCESS)));
	AT(A) {
		PERFORM(a, REM_ACCESS_ERR, WRITE, 8);
		SAID("*failed with *: rkey %#x was deregistered by real*(64 bytes)*", b->window.rkey);
	}
}

CASE(a_qp_that_lacks_the_right, "asleep")
{
	HEAR(.forbidden = IBV_ACCESS_REMOTE_WRITE);
	AT(A) {
		PERFORM(a, REM_INV_REQ_ERR, WRITE, 8);
		SAID("*failed with *: " QPN " of * lacks IBV_ACCESS_REMOTE_WRITE; add that to its qp_access_flags", b->qpn);
	}
}

CASE(a_local_buffer_beside_its_region, ALONE)
{
	struct request request;

	HEAR();
	PREPARE(&request, a, WRITE, 8);
	request.sge[1] = slice(a->mr, a->size - 90, 100);
	request.wr.num_sge = 2;
	CHECK_OK(submit(a, &request));
	/* Soft-RoCE may report it as flushed. */
	CHECK(NEXT_COMPLETION(a).status);
	SAID("*IBV_WR_RDMA_WRITE (wr_id 0) on * failed with *outside the MR with lkey %#x *10 bytes too far*", a->mr->lkey);
	SAID("softverbs:   it was posted with * (8 bytes) with lkey * and * (100 bytes) with lkey *");
}

/* Whichever end notices first, the other has the cause although that end is gone by then. */
static void check_too_long(enum side first)
{
	HEAR();
	AT(B) RECEIVE(b, 0, 0, 64);
	AT(A) POST(a, SEND, 100);
	for (enum side turn = 0; turn < 2; turn++) {
		AT(turn ^ first) {
			struct end *end = (turn ^ first) == A ? a : b;

			CHECK(NEXT_COMPLETION(end).status);
			end_close(end);
		}
	}
	SAID("*a receive (wr_id 0) on " QPN " failed with *has 100 bytes, but *holds 64;*", b->qpn);
	SAID("*IBV_WR_SEND (wr_id 0) on " QPN " failed with *has 100 bytes, but *holds 64;*", a->qpn);
}

CASE(a_message_beside_its_buffer, "asleep") { check_too_long(A); }
CASE(the_same_as_its_receiver_finds_it, "asleep") { check_too_long(B); }

CASE(no_receive_moves_a_counter, "asleep")
{
	HEAR(.finite_rnr = true);
	AT(A) {
		PERFORM(a, RNR_RETRY_EXC_ERR, SEND, 8);
		SAID("*IBV_WC_RNR_RETRY_EXC_ERR: " QPN " of real* has no receive posted, and never had one; *", b->qpn);
		SAID("softverbs:   error counters of rxe0 port 1 that have risen, for all programs: *rcvd_rnr_err +3*");
	}
}

/* Soft-RoCE takes a retry_cnt of 7 to mean for ever. */
static void connect_impatiently(void)
{
	end_raise(a, IBV_QPS_RTR);
	struct transition move = end_transition(a, IBV_QPS_RTS);

	move.attr.retry_cnt = 1;
	CHECK_OK(ibv_modify_qp(a->qp, &move.attr, move.mask));
}

CASE(a_peer_that_is_not_ready, "asleep")
{
	listen_in();
	OPEN(.impatient = true);
	AT(B) end_raise(b, IBV_QPS_INIT);
	AT(A) {
		connect_impatiently();
		PERFORM(a, RETRY_EXC_ERR, WRITE, 8);
		SAID("*IBV_WC_RETRY_EXC_ERR: " QPN " of real* is in the INIT state; *", b->qpn);
		SAID("softverbs:   error counters *retry_exceeded_err +1*");
	}
}

CASE(a_peer_that_is_gone, "asleep")
{
	listen_in();
	OPEN(.impatient = true);
	AT(B) end_close(b);
	AT(A) {
		connect_impatiently();
		PERFORM(a, RETRY_EXC_ERR, WRITE, 8);
		SAID("*IBV_WC_RETRY_EXC_ERR: " QPN " at GID 10.77.0.2 does not answer; the likely causes, in order: (1) its "
		     "process has ended*(2) *", b->qpn);
	}
}

CASE(a_stopped_peer_is_not_waited_for, "stopped")
{
	HEAR();
	AT(A) {
		PERFORM(a, REM_ACCESS_ERR, WRITE, 8, .remote_offset = b->size);
		SAID("*refused the rkey, the range or the access; *");
		SHOWS(softverbs("status").text, "real*: stopped; *");
	}
}
