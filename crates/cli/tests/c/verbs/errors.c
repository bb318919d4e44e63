/* Requests that fail, and what they leave behind on each side. */
#include "work.h"

static const enum ibv_wr_opcode one_sided[] = {WRITE, READ, FETCH_ADD};

/* The request fails and moves no byte, and both QPs enter the error state. */
static void check_rejected(struct work work, enum ibv_wc_status status)
{
	AT(A) {
		if (work.opcode == WRITE)
			fill(a->buffer, work.length, 1);
		perform(HERE, a, work, status);
		CHECK_HOLDS(a, 0, work.opcode == WRITE ? work.length : 0, 1);
		CHECK_EQ(end_state(a), IBV_QPS_ERR);
	}
	AT(B) {
		enum ibv_event_type event =
			status == IBV_WC_REM_ACCESS_ERR ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR;

		CHECK(expect_event(HERE, b, event).element.qp == b->qp);
		CHECK_EQ(end_state(b), IBV_QPS_ERR);
		CHECK_UNTOUCHED(b);
	}
}

static unsigned right_for(enum ibv_wr_opcode opcode)
{
	return opcode == WRITE ? IBV_ACCESS_REMOTE_WRITE :
	       opcode == READ  ? IBV_ACCESS_REMOTE_READ :
				 IBV_ACCESS_REMOTE_ATOMIC;
}

/* Tries each one-sided operation on a window that `spoil` has made unusable for it. */
static void check_window_refused(void (*spoil)(enum ibv_wr_opcode))
{
	for (size_t i = 0; i < COUNT(one_sided); i++) {
		CONNECT();
		AT(B) spoil(one_sided[i]);
		check_rejected(WORK(one_sided[i], 8), IBV_WC_REM_ACCESS_ERR);
	}
}

#define WINDOW_CASE(name)                                                                         \
	static void spoil_##name(enum ibv_wr_opcode);                                             \
	CASE(name, PAIRED WIRED) { check_window_refused(spoil_##name); }                                \
	static void spoil_##name(__attribute__((unused)) enum ibv_wr_opcode opcode)

WINDOW_CASE(wrong_rkey) { b->window.rkey ^= 0x40000001; }
WINDOW_CASE(zero_rkey) { b->window.rkey = 0; }
WINDOW_CASE(missing_right) { end_expose(b, b->buffer, b->size, FULL_ACCESS & ~right_for(opcode)); }
WINDOW_CASE(one_byte_past_the_end) { end_expose(b, b->buffer, 7, FULL_ACCESS); }
WINDOW_CASE(range_that_wraps) { b->window.address = -8; }

WINDOW_CASE(one_byte_before_the_start)
{
	end_expose(b, b->buffer + 1, KIB, FULL_ACCESS);
	b->window.address--;
}

WINDOW_CASE(stale_rkey_of_memory_registered_again)
{
	end_deregister(b);
	b->mr = MUST(ibv_reg_mr(b->pd, b->buffer, b->size, FULL_ACCESS));
}

WINDOW_CASE(rkey_of_another_pd)
{
	b->window.rkey = MUST(ibv_reg_mr(MUST(ibv_alloc_pd(b->context)), b->buffer, b->size, FULL_ACCESS))->rkey;
}

CASE(long_write_that_overruns_writes_nothing, DATA WIRED)
{
	CONNECT(.size = MIB);
	check_rejected(WORK(WRITE, MIB, .remote_offset = 1), IBV_WC_REM_ACCESS_ERR);
}

CASE(qp_that_forbids_the_operation, PAIRED WIRED)
{
	for (size_t i = 0; i < COUNT(one_sided); i++) {
		CONNECT(.forbidden = right_for(one_sided[i]));
		check_rejected(WORK(one_sided[i], 8), IBV_WC_REM_INV_REQ_ERR);
	}
}

CASE(misaligned_atomic, PAIRED WIRED)
{
	CONNECT();
	check_rejected(WORK(COMPARE_SWAP, 8, .remote_offset = 4), IBV_WC_REM_INV_REQ_ERR);
}

CASE(receive_buffer_too_small, DATA WIRED)
{
	CONNECT();
	AT(B) {
		RECEIVE(b, 1, 0, 99);
		RECEIVE(b, 2, 0, 100);
	}
	AT(A) {
		fill(a->buffer, 100, 1);
		PERFORM(a, REM_INV_REQ_ERR, SEND, 100);
	}
	AT(B) {
		EXPECT(b, 1, LOC_LEN_ERR);
		EXPECT(b, 2, WR_FLUSH_ERR);
		CHECK_BLANK(b->buffer + 99, b->size - 99);
	}
}

CASE(receive_into_memory_without_local_write, PAIRED WIRED)
{
	CONNECT();
	AT(B) {
		struct ibv_sge sge = slice(MUST(ibv_reg_mr(b->pd, b->buffer, KIB, 0)), 0, KIB);

		CHECK_OK(receive_list(b, 1, &sge, 1));
	}
	AT(A) {
		fill(a->buffer, 8, 1);
		PERFORM(a, REM_OP_ERR, SEND, 8);
	}
	AT(B) {
		EXPECT(b, 1, LOC_PROT_ERR);
		CHECK_UNTOUCHED(b);
	}
}

static void fail_locally(enum ibv_wr_opcode opcode)
{
	struct request request;

	fill(a->buffer, 8, 1);
	PREPARE(&request, a, opcode, 8, .unsignalled = true);
	request.sge[0].lkey ^= 0x40000001;
	CHECK_OK(submit(a, &request));
	EXPECT(a, 0, LOC_PROT_ERR);
}

CASE(wrong_lkey, PAIRED WIRED)
{
	for (size_t i = 0; i < COUNT(one_sided); i++) {
		CONNECT();
		AT(A) {
			fail_locally(one_sided[i]);
			CHECK_EQ(end_state(a), IBV_QPS_ERR);
		}
		AT(B) {
			CHECK_EQ(end_state(b), IBV_QPS_RTS);
			CHECK_UNTOUCHED(b);
		}
	}
}

CASE(an_atomic_is_done_before_its_lkey_is_looked_at, PAIRED WIRED)
{
	CONNECT();
	AT(B) *(uint64_t *)b->buffer = 2;
	AT(A) PERFORM(a, LOC_PROT_ERR, FETCH_ADD, 8, .compare_add = 1, .mr = MUST(ibv_reg_mr(a->pd, a->buffer, 8, 0)));
	AT(B) CHECK_EQ(*(uint64_t *)b->buffer, 3);
}

CASE(a_refused_write_with_immediate_fails_its_receive, PAIRED WIRED)
{
	CONNECT();
	AT(B) RECEIVE(b, 1, 0, 0);
	AT(A) PERFORM(a, REM_ACCESS_ERR, WRITE_IMM, 8, .remote_offset = b->size);
	AT(B) EXPECT(b, 1, LOC_ACCESS_ERR);
}

CASE(an_empty_region_needs_a_page_and_grants_nothing, ALONE)
{
	CONNECT();
	CHECK_FAILS(ibv_reg_mr(b->pd, b->buffer, 0, FULL_ACCESS), NULL, EINVAL);
	end_expose(b, b->buffer + 1, 0, FULL_ACCESS);
	PERFORM(a, SUCCESS, WRITE, 0);
	PERFORM(a, REM_ACCESS_ERR, WRITE, 1);
}

CASE(wrong_local_range_right_or_pd, PAIRED WIRED)
{
	CONNECT();
	AT(A) PERFORM(a, LOC_PROT_ERR, WRITE, 8, .offset = a->size - 7);
	pair_reconnect();
	AT(A) PERFORM(a, LOC_PROT_ERR, READ, 8, .mr = MUST(ibv_reg_mr(a->pd, a->buffer, 8, 0)));
	pair_reconnect();
	AT(A) {
		struct ibv_pd *other = MUST(ibv_alloc_pd(a->context));

		PERFORM(a, LOC_PROT_ERR, WRITE, 8, .mr = MUST(ibv_reg_mr(other, a->buffer, 8, FULL_ACCESS)));
	}
	pair_reconnect();
	check_traffic();
}

static void check_send_queue_error(enum ibv_qp_type type)
{
	CONNECT(.type = type);
	AT(A) {
		RECEIVE(a, 1, 0, KIB);
		fail_locally(SEND);
		CHECK_EQ(end_state(a), IBV_QPS_SQE);
		PERFORM(a, WR_FLUSH_ERR, SEND, 8);
	}
	AT(B) PERFORM(b, SUCCESS, SEND, 8);
	AT(A) {
		EXPECT(a, 1, SUCCESS);
		CHECK_OK(ibv_modify_qp(a->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTS}, IBV_QP_STATE));
	}
	check_traffic();
}

CASE(local_error_stops_only_the_send_queue_of_uc, PAIRED WIRED) { check_send_queue_error(IBV_QPT_UC); }
CASE(local_error_stops_only_the_send_queue_of_ud, PAIRED WIRED) { check_send_queue_error(IBV_QPT_UD); }

CASE(error_flushes_every_request_in_order, PAIRED WIRED)
{
	CONNECT();
	AT(A) {
		fill(a->buffer, 8, 1);
		POST(a, WRITE, 8, .id = 0);
		POST(a, WRITE, 8, .id = 1, .remote_offset = b->size, .unsignalled = true);
		for (int id = 2; id < 20; id++)
			POST(a, WRITE, 8, .id = id, .remote_offset = 8 * id, .unsignalled = id % 2);
		EXPECT(a, 0, SUCCESS);
		EXPECT(a, 1, REM_ACCESS_ERR);
		for (int id = 2; id < 20; id++)
			EXPECT(a, id, WR_FLUSH_ERR);
		PERFORM(a, WR_FLUSH_ERR, SEND, 8, .id = 20, .unsignalled = true);
		RECEIVE(a, 21, 0, 8);
		EXPECT(a, 21, WR_FLUSH_ERR);
	}
	AT(B) CHECK_HOLDS(b, 0, 8, 1);
}

CASE(move_to_error_flushes_both_queues, PAIRED WIRED)
{
	CONNECT();
	AT(A) {
		for (int id = 0; id < 10; id++)
			POST(a, SEND, 8, .id = id, .unsignalled = id % 2);
		end_move(a, IBV_QPS_ERR);
		for (int id = 0; id < 10; id++)
			EXPECT(a, id, WR_FLUSH_ERR);
	}
	AT(B) {
		for (int id = 0; id < 10; id++)
			RECEIVE(b, id, 0, 8);
		EXPECT_NOTHING(b);
		end_move(b, IBV_QPS_ERR);
		for (int id = 0; id < 10; id++)
			EXPECT(b, id, WR_FLUSH_ERR);
	}
}

static void check_unanswered(void)
{
	AT(A) {
		fill(a->buffer, 8, 1);
		PERFORM(a, RETRY_EXC_ERR, WRITE, 8);
		CHECK_EQ(end_state(a), IBV_QPS_ERR);
	}
	AT(B) CHECK_UNTOUCHED(b);
}

CASE(peer_in_the_error_state, PAIRED WIRED)
{
	CONNECT(.impatient = true);
	AT(B) end_move(b, IBV_QPS_ERR);
	check_unanswered();
}

CASE(peer_destroyed, PAIRED WIRED)
{
	CONNECT(.impatient = true);
	AT(B) end_destroy_qp(b);
	check_unanswered();
}

CASE(peer_expects_an_earlier_psn, PAIRED WIRED)
{
	OPEN(.impatient = true);
	AT(B) end_raise(b, IBV_QPS_RTS);
	AT(A) {
		a->psn = 1000;
		end_raise(a, IBV_QPS_RTS);
	}
	check_unanswered();
}

CASE(nobody_has_that_lid, "asleep")
{
	OPEN(.impatient = true);
	AT(B) b->lid += 100;
	pair_connect();
	check_unanswered();
}
