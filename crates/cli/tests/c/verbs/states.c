/* The QP state machine and its attribute checks. */
#include "work.h"

static void check_refused(struct transition move)
{
	enum ibv_qp_state before = end_state(a);
	int error = ibv_modify_qp(a->qp, &move.attr, move.mask);

	if (error != EINVAL)
		fail(HERE, "type %d, state %d to %d, mask %#x: got %d, expected EINVAL", a->options.type, before,
		     move.attr.qp_state, move.mask, error);
	CHECK_EQ(end_state(a), before);
}

static void open_with_type(enum ibv_qp_type type)
{
	OPEN(.type = type);
	CHECK_EQ(end_state(a), IBV_QPS_RESET);
}

CASE(every_required_attribute_is_required, ALONE)
{
	for (enum ibv_qp_type type = IBV_QPT_RC; type <= IBV_QPT_UD; type++) {
		open_with_type(type);
		for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
			struct transition whole = end_transition(a, state);

			for (int bit = IBV_QP_STATE << 1; bit <= whole.mask; bit <<= 1)
				if (whole.mask & bit)
					check_refused((struct transition){whole.attr, whole.mask & ~bit});
			end_move(a, state);
			CHECK_EQ(end_state(a), state);
			CHECK_EQ(a->qp->state, state);
		}
	}
}

CASE(illegal_transitions_change_nothing, ALONE)
{
	static const enum ibv_qp_state illegal[][2] = {
		{IBV_QPS_RESET, IBV_QPS_RTR}, {IBV_QPS_RESET, IBV_QPS_RTS}, {IBV_QPS_INIT, IBV_QPS_RTS},
		{IBV_QPS_INIT, IBV_QPS_SQD},  {IBV_QPS_RTR, IBV_QPS_INIT},  {IBV_QPS_RTR, IBV_QPS_RTR},
		{IBV_QPS_RTS, IBV_QPS_INIT},  {IBV_QPS_RTS, IBV_QPS_RTR},   {IBV_QPS_RTS, IBV_QPS_SQE},
	};

	for (enum ibv_qp_type type = IBV_QPT_RC; type <= IBV_QPT_UD; type++) {
		open_with_type(type);
		for (size_t i = 0; i < COUNT(illegal); i++) {
			end_move(a, IBV_QPS_RESET);
			end_raise(a, illegal[i][0]);
			check_refused(end_transition(a, illegal[i][1]));
		}
		end_move(a, IBV_QPS_ERR);
		for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
			check_refused(end_transition(a, state));
	}
}

static void check_extra_refused(enum ibv_qp_type type, enum ibv_qp_state state, int extra)
{
	open_with_type(type);
	end_raise(a, state - 1);
	struct transition move = end_transition(a, state);
	move.mask |= extra;
	check_refused(move);
}

CASE(attributes_out_of_place_are_refused, ALONE)
{
	check_extra_refused(IBV_QPT_RC, IBV_QPS_INIT, IBV_QP_QKEY);
	check_extra_refused(IBV_QPT_RC, IBV_QPS_RTR, IBV_QP_SQ_PSN);
	check_extra_refused(IBV_QPT_RC, IBV_QPS_RTS, IBV_QP_DEST_QPN);
	check_extra_refused(IBV_QPT_UC, IBV_QPS_RTS, IBV_QP_RETRY_CNT);
	check_extra_refused(IBV_QPT_UD, IBV_QPS_INIT, IBV_QP_ACCESS_FLAGS);
	check_extra_refused(IBV_QPT_UD, IBV_QPS_RTR, IBV_QP_AV);
}

#define CHECK_VALUE_REFUSED(state, field, value)                                                  \
	do {                                                                                      \
		struct transition move = end_transition(a, state);                                \
		current_step = HERE;                                                              \
		move.attr.field = value;                                                          \
		check_refused(move);                                                              \
	} while (0)

CASE(values_out_of_range_are_refused, ALONE)
{
	OPEN();
	CHECK_VALUE_REFUSED(IBV_QPS_INIT, port_num, 0);
	CHECK_VALUE_REFUSED(IBV_QPS_INIT, port_num, a->limits.phys_port_cnt + 1);
	CHECK_VALUE_REFUSED(IBV_QPS_INIT, pkey_index, a->port.pkey_tbl_len);
	end_move(a, IBV_QPS_INIT);
	CHECK_VALUE_REFUSED(IBV_QPS_RTR, path_mtu, IBV_MTU_4096 + 1);
	CHECK_VALUE_REFUSED(IBV_QPS_RTR, max_dest_rd_atomic, a->limits.max_qp_rd_atom + 1);
	end_move(a, IBV_QPS_RTR);
	CHECK_VALUE_REFUSED(IBV_QPS_RTS, max_rd_atomic, a->limits.max_qp_init_rd_atom + 1);
	end_move(a, IBV_QPS_RTS);
}

CASE(ethernet_needs_a_grh, ALONE "+ethernet")
{
	struct ibv_ah_attr local = {.dlid = 1, .port_num = PORT};

	OPEN();
	end_move(a, IBV_QPS_INIT);
	CHECK_VALUE_REFUSED(IBV_QPS_RTR, ah_attr.is_global, 0);
	end_move(a, IBV_QPS_RTR);
	CHECK_FAILS(ibv_create_ah(a->pd, &local), NULL, EINVAL);
}

CASE(query_returns_what_was_set, ALONE)
{
	struct ibv_qp_attr got;
	struct ibv_qp_init_attr init;

	CONNECT(.forbidden = IBV_ACCESS_REMOTE_ATOMIC, .signal_all = true);
	struct ibv_qp_attr set = end_transition(a, IBV_QPS_RTS).attr;
	int mask = IBV_QP_CAP;

	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
		mask |= end_transition(a, state).mask;
	CHECK_OK(ibv_query_qp(a->qp, &got, mask, &init));
	CHECK_EQ(got.qp_access_flags & REMOTE_ACCESS, set.qp_access_flags);
	CHECK_EQ(got.port_num, PORT);
	CHECK_EQ(got.ah_attr.dlid, set.ah_attr.dlid);
	CHECK_EQ(got.path_mtu, set.path_mtu);
	CHECK_EQ(got.dest_qp_num, b->qpn);
	CHECK_EQ(got.sq_psn, a->psn);
	CHECK_EQ(got.rq_psn, b->psn);
	CHECK_EQ(got.timeout, set.timeout);
	CHECK_EQ(got.retry_cnt, set.retry_cnt);
	CHECK_EQ(got.rnr_retry, set.rnr_retry);
	CHECK_EQ(got.min_rnr_timer, set.min_rnr_timer);
	CHECK_EQ(got.max_rd_atomic, set.max_rd_atomic);
	CHECK_EQ(got.cap.max_send_wr, a->cap.max_send_wr);
	CHECK_EQ(got.cap.max_inline_data, a->cap.max_inline_data);
	CHECK_EQ(init.cap.max_recv_sge, a->cap.max_recv_sge);
	CHECK(init.send_cq == a->cq && init.recv_cq == a->cq && init.qp_type == IBV_QPT_RC && init.sq_sig_all);
}

CASE(posting_too_early_is_refused, ALONE)
{
	OPEN();
	CHECK_EQ(receive(a, 1, 0, 8), EINVAL);
	for (enum ibv_qp_state next = IBV_QPS_INIT; next <= IBV_QPS_RTS; next++) {
		CHECK_EQ(post(a, WORK(SEND, 8)), EINVAL);
		end_move(a, next);
		RECEIVE(a, 1, 0, 8);
	}
	EXPECT_NOTHING(a);
}

CASE(first_packet_in_rtr_establishes_communication, PAIRED WIRED)
{
	OPEN();
	AT(A) end_raise(a, IBV_QPS_RTS);
	AT(B) end_raise(b, IBV_QPS_RTR);
	check_traffic();
	AT(B) {
		CHECK(EXPECT_EVENT(b, COMM_EST).element.qp == b->qp);
		CHECK(!readable(b->context->async_fd, 0));
	}
}

CASE(send_is_retried_until_the_peer_is_ready, PAIRED WIRED)
{
	OPEN();
	AT(B) {
		end_raise(b, IBV_QPS_INIT);
		RECEIVE(b, 1, 0, 8);
	}
	AT(A) {
		end_raise(a, IBV_QPS_RTS);
		fill(a->buffer, 8, 1);
		POST(a, SEND, 8);
		EXPECT_NOTHING(a);
	}
	AT(B) {
		end_move(b, IBV_QPS_RTR);
		EXPECT(b, 1, SUCCESS);
		CHECK_HOLDS(b, 0, 8, 1);
	}
	AT(A) EXPECT(a, 0, SUCCESS);
}

CASE(access_can_be_withdrawn_in_rts, PAIRED WIRED)
{
	CONNECT();
	transfer(WRITE, 8);
	AT(B) CHECK_OK(ibv_modify_qp(b->qp, &(struct ibv_qp_attr){0}, IBV_QP_ACCESS_FLAGS));
	AT(A) PERFORM(a, REM_INV_REQ_ERR, WRITE, 8);
}

CASE(drained_send_queue_holds_requests, PAIRED WIRED)
{
	struct ibv_qp_attr drain = {.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1};
	struct ibv_qp_attr resume = {.qp_state = IBV_QPS_RTS};

	CONNECT();
	AT(A) {
		CHECK_OK(ibv_modify_qp(a->qp, &drain, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
		EXPECT_EVENT(a, SQ_DRAINED);
		fill(a->buffer, 8, 1);
		POST(a, WRITE, 8);
		EXPECT_NOTHING(a);
	}
	AT(B) CHECK_UNTOUCHED(b);
	AT(A) {
		CHECK_OK(ibv_modify_qp(a->qp, &resume, IBV_QP_STATE));
		EXPECT(a, 0, SUCCESS);
	}
	AT(B) CHECK_HOLDS(b, 0, 8, 1);
}

/* Leaves one completion in B's CQ and one receive in its queue. */
static void leave_work_behind(void)
{
	CONNECT();
	AT(B) {
		RECEIVE(b, 8, 0, 8);
		RECEIVE(b, 9, 0, 8);
	}
	AT(A) PERFORM(a, SUCCESS, SEND, 8);
}

CASE(reset_forgets_requests_and_completions, PAIRED WIRED)
{
	leave_work_behind();
	pair_reconnect();
	AT(B) EXPECT_NOTHING(b);
	check_traffic();
}

CASE(destroy_removes_completions, PAIRED WIRED)
{
	leave_work_behind();
	AT(B) {
		end_destroy_qp(b);
		EXPECT_NOTHING(b);
	}
}
