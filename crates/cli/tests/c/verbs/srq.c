/* Shared receive queues. */
#include "work.h"

CASE(serves_rc_and_ud, PAIRED WIRED)
{
	CONNECT(.srq = true);
	check_traffic();
	transfer(WRITE_IMM, 100);
	CONNECT(.srq = true, .type = IBV_QPT_UD);
	check_traffic();
}

CASE(several_qps_take_receives_in_order, PAIRED WIRED)
{
	enum { QPS = 3, MESSAGES = 12 };
	struct ibv_qp *senders[QPS];
	uint32_t receivers[QPS];

	OPEN(.srq = true);
	for (int i = 0; i < QPS; i++) {
		AT(A) end_create_qp(a);
		AT(B) end_create_qp(b);
		pair_connect();
		senders[i] = a->qp;
		receivers[i] = b->qpn;
		meet();
	}
	AT(B) for (int i = 0; i < MESSAGES; i++)
		RECEIVE(b, i, i * KIB, KIB);
	AT(A) for (int i = 0; i < MESSAGES; i++) {
		a->qp = senders[i % QPS];
		fill(a->buffer, KIB, i);
		POST(a, SEND, KIB);
		EXPECT(a, 0, SUCCESS);
	}
	AT(B) for (int i = 0; i < MESSAGES; i++) {
		CHECK_EQ(EXPECT(b, i, SUCCESS).qp_num, receivers[i % QPS]);
		CHECK_PATTERN(b->buffer + i * KIB, KIB, i);
	}
}

CASE(limit_event_fires_once, PAIRED WIRED)
{
	struct ibv_srq_attr attr = {.srq_limit = 3};

	CONNECT(.srq = true);
	AT(B) {
		for (int i = 0; i < 5; i++)
			RECEIVE(b, i, 0, 8);
		CHECK_OK(ibv_modify_srq(b->srq, &attr, IBV_SRQ_LIMIT));
	}
	AT(A) for (int i = 0; i < 2; i++)
		PERFORM(a, SUCCESS, SEND, 8);
	AT(B) CHECK(!readable(b->context->async_fd, 30));
	AT(A) PERFORM(a, SUCCESS, SEND, 8);
	AT(B) {
		CHECK(EXPECT_EVENT(b, SRQ_LIMIT_REACHED).element.srq == b->srq);
		CHECK_OK(ibv_query_srq(b->srq, &attr));
		CHECK_EQ(attr.srq_limit, 0);
	}
	AT(A) PERFORM(a, SUCCESS, SEND, 8);
	AT(B) CHECK(!readable(b->context->async_fd, 30));
}

CASE(qp_in_error_reaches_its_last_wqe_and_flushes_nothing, "local asleep")
{
	CONNECT(.srq = true);
	AT(B) {
		RECEIVE(b, 1, 0, 8);
		end_move(b, IBV_QPS_ERR);
		CHECK(EXPECT_EVENT(b, QP_LAST_WQE_REACHED).element.qp == b->qp);
		EXPECT_NOTHING(b);
	}
	pair_reconnect();
	AT(A) PERFORM(a, SUCCESS, SEND, 8);
	AT(B) EXPECT(b, 1, SUCCESS);
}

CASE(remote_error_also_reaches_the_last_wqe, PAIRED WIRED)
{
	CONNECT(.srq = true);
	AT(A) PERFORM(a, REM_ACCESS_ERR, WRITE, 8, .remote_offset = b->size);
	AT(B) EXPECT_EVENT(b, QP_LAST_WQE_REACHED);
}

CASE(empty_queue_makes_the_sender_wait, PAIRED WIRED)
{
	CONNECT(.srq = true);
	AT(A) {
		POST(a, SEND, 8);
		EXPECT_NOTHING(a);
	}
	AT(B) {
		RECEIVE(b, 1, 0, 8);
		EXPECT(b, 1, SUCCESS);
	}
	AT(A) EXPECT(a, 0, SUCCESS);
}

CASE(bad_posts_and_limits_are_refused, ALONE)
{
	struct ibv_recv_wr wr = {0}, *bad;
	struct ibv_srq_attr attr;

	CONNECT(.srq = true);
	CHECK_EQ(ibv_post_recv(b->qp, &wr, &bad), EINVAL);
	CHECK_OK(ibv_query_srq(b->srq, &attr));
	for (uint32_t i = 0; i < attr.max_wr; i++)
		RECEIVE(b, i, 0, 8);
	CHECK_EQ(receive(b, 0, 0, 8), ENOMEM);
	attr.srq_limit = attr.max_wr + 1;
	CHECK_EQ(ibv_modify_srq(b->srq, &attr, IBV_SRQ_LIMIT), EINVAL);
}
