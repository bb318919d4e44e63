/* The ibv_wr_* calls and extended CQ polling. */
#include <arpa/inet.h>
#include <string.h>

#include "work.h"

enum {
	SEND_OPS = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM,
	ALL_OPS = SEND_OPS | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM |
		  IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD |
		  IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP,
};

static struct ibv_qp_ex *start(void)
{
	struct ibv_qp_ex *qp = MUST(ibv_qp_to_qp_ex(a->qp));

	ibv_wr_start(qp);
	qp->wr_flags = IBV_SEND_SIGNALED;
	return qp;
}

static void set_data(struct ibv_qp_ex *qp, size_t offset, size_t length)
{
	ibv_wr_set_sge(qp, a->mr->lkey, (uintptr_t)a->buffer + offset, length);
}

static void add_write(struct ibv_qp_ex *qp, uint64_t id, size_t length)
{
	qp->wr_id = id;
	ibv_wr_rdma_write(qp, b->window.rkey, b->window.address);
	set_data(qp, 0, length);
}

CASE(one_batch_of_writes_and_reads, PAIRED WIRED)
{
	CONNECT(.send_ops = ALL_OPS);
	AT(B) RECEIVE(b, 1, 0, 0);
	AT(A) {
		struct ibv_sge halves[] = {slice(a->mr, 100, 50), slice(a->mr, 150, 50)};
		struct ibv_qp_ex *qp = start();

		fill(a->buffer, 200, 1);
		add_write(qp, 0, 100);
		qp->wr_id = 1;
		ibv_wr_rdma_write_imm(qp, b->window.rkey, b->window.address + 100, htonl(IMMEDIATE));
		ibv_wr_set_sge_list(qp, COUNT(halves), halves);
		qp->wr_id = 2;
		ibv_wr_rdma_read(qp, b->window.rkey, b->window.address);
		set_data(qp, KIB, 200);
		CHECK_OK(ibv_wr_complete(qp));
		CHECK_EQ(EXPECT(a, 0, SUCCESS).opcode, IBV_WC_RDMA_WRITE);
		CHECK_EQ(EXPECT(a, 1, SUCCESS).opcode, IBV_WC_RDMA_WRITE);
		CHECK_EQ(EXPECT(a, 2, SUCCESS).opcode, IBV_WC_RDMA_READ);
		CHECK_PATTERN(a->buffer + KIB, 200, 1);
	}
	AT(B) {
		CHECK_EQ(ntohl(EXPECT(b, 1, SUCCESS).imm_data), IMMEDIATE);
		CHECK_HOLDS(b, 0, 200, 1);
	}
	check_traffic();
}

CASE(one_batch_of_atomics, PAIRED WIRED)
{
	CONNECT(.send_ops = ALL_OPS);
	AT(B) *(uint64_t *)b->buffer = 10;
	AT(A) {
		struct ibv_qp_ex *qp = start();

		qp->wr_id = 0;
		qp->wr_flags = 0;
		ibv_wr_atomic_fetch_add(qp, b->window.rkey, b->window.address, 5);
		set_data(qp, 0, 8);
		qp->wr_id = 1;
		qp->wr_flags = IBV_SEND_SIGNALED;
		ibv_wr_atomic_cmp_swp(qp, b->window.rkey, b->window.address, 15, 99);
		set_data(qp, 8, 8);
		CHECK_OK(ibv_wr_complete(qp));
		EXPECT(a, 1, SUCCESS);
		CHECK_EQ(((uint64_t *)a->buffer)[0], 10);
		CHECK_EQ(((uint64_t *)a->buffer)[1], 15);
	}
	AT(B) CHECK_EQ(*(uint64_t *)b->buffer, 99);
}

static void send_inline(enum ibv_qp_type type)
{
	size_t header = type == IBV_QPT_UD ? GRH_SIZE : 0;
	uint8_t data[MAX_INLINE];
	struct ibv_data_buf pieces[] = {{data, 3}, {data + 3, MAX_INLINE - 3}};

	CONNECT(.type = type, .send_ops = SEND_OPS);
	AT(B) for (int id = 0; id < 2; id++)
		RECEIVE(b, id, id * KIB, KIB);
	AT(A) {
		struct ibv_qp_ex *qp = start();

		for (int id = 0; id < 2; id++) {
			fill(data, MAX_INLINE, id);
			qp->wr_id = id;
			id ? ibv_wr_send_imm(qp, htonl(IMMEDIATE)) : ibv_wr_send(qp);
			if (type == IBV_QPT_UD)
				ibv_wr_set_ud_addr(qp, a->ah, b->qpn, QKEY);
			id ? ibv_wr_set_inline_data_list(qp, COUNT(pieces), pieces) :
			     ibv_wr_set_inline_data(qp, data, MAX_INLINE);
		}
		explicit_bzero(data, MAX_INLINE);
		CHECK_OK(ibv_wr_complete(qp));
		EXPECT(a, 0, SUCCESS);
		EXPECT(a, 1, SUCCESS);
	}
	AT(B) for (int id = 0; id < 2; id++) {
		CHECK_EQ(EXPECT(b, id, SUCCESS).wc_flags & IBV_WC_WITH_IMM, id ? IBV_WC_WITH_IMM : 0);
		CHECK_PATTERN(b->buffer + id * KIB + header, MAX_INLINE, id);
	}
}

CASE(rc_inline_sends, PAIRED WIRED) { send_inline(IBV_QPT_RC); }
CASE(ud_inline_sends, PAIRED WIRED) { send_inline(IBV_QPT_UD); }

static void check_batch_had_no_effect(void)
{
	EXPECT_NOTHING(a);
	CHECK_UNTOUCHED(b);
	struct ibv_qp_ex *qp = start();
	add_write(qp, 1000, 8);
	CHECK_OK(ibv_wr_complete(qp));
	EXPECT(a, 1000, SUCCESS);
	CHECK_HOLDS(b, 0, 8, 1);
}

static struct ibv_qp_ex *start_with_a_good_write(void)
{
	CONNECT(.send_ops = ALL_OPS);
	struct ibv_qp_ex *qp = start();

	fill(a->buffer, 100, 1);
	add_write(qp, 0, 100);
	return qp;
}

CASE(aborted_batch_has_no_effect, ALONE)
{
	ibv_wr_abort(start_with_a_good_write());
	check_batch_had_no_effect();
}

CASE(batch_with_a_bad_request_has_no_effect, ALONE)
{
	struct ibv_qp_ex *qp = start_with_a_good_write();

	ibv_wr_send(qp);
	ibv_wr_set_inline_data(qp, a->buffer, a->cap.max_inline_data + 1);
	add_write(qp, 2, 100);
	CHECK_THAT(ibv_wr_complete(qp), >, 0);
	check_batch_had_no_effect();
}

CASE(batch_that_overfills_the_queue_has_no_effect, ALONE)
{
	struct ibv_qp_ex *qp = start_with_a_good_write();

	for (uint32_t id = 1; id <= a->cap.max_send_wr; id++)
		add_write(qp, id, 100);
	CHECK_EQ(ibv_wr_complete(qp), ENOMEM);
	check_batch_had_no_effect();
}

CASE(cq_polling_reads_every_field, PAIRED WIRED)
{
	struct ibv_poll_cq_attr attr = {0};

	CONNECT(.type = IBV_QPT_UD, .extended_cq = true);
	AT(B) {
		CHECK_EQ(ibv_start_poll(b->cq_ex, &attr), ENOENT);
		for (int id = 0; id < 3; id++)
			RECEIVE(b, id, 0, KIB);
	}
	AT(A) for (int id = 0; id < 2; id++)
		PERFORM(a, SUCCESS, SEND_IMM, 10 + id);
	AT(B) {
		struct ibv_cq_ex *cq = b->cq_ex;

		WAIT_UNTIL(ibv_start_poll(cq, &attr) != ENOENT);
		for (int id = 0; id < 2; id++) {
			if (id)
				WAIT_UNTIL(ibv_next_poll(cq) != ENOENT);
			CHECK_EQ(cq->wr_id, id);
			CHECK_EQ(cq->status, IBV_WC_SUCCESS);
			CHECK_EQ(ibv_wc_read_opcode(cq), IBV_WC_RECV);
			CHECK_EQ(ibv_wc_read_byte_len(cq), GRH_SIZE + 10 + id);
			CHECK_EQ(ntohl(ibv_wc_read_imm_data(cq)), IMMEDIATE);
			CHECK_EQ(ibv_wc_read_qp_num(cq), b->qpn);
			CHECK_EQ(ibv_wc_read_src_qp(cq), a->qpn);
			CHECK_EQ(ibv_wc_read_slid(cq), a->lid);
			CHECK(ibv_wc_read_wc_flags(cq) & IBV_WC_WITH_IMM);
		}
		CHECK_EQ(ibv_next_poll(cq), ENOENT);
		ibv_end_poll(cq);

		end_move(b, IBV_QPS_ERR);
		WAIT_UNTIL(ibv_start_poll(cq, &attr) != ENOENT);
		CHECK_EQ(cq->wr_id, 2);
		CHECK_EQ(cq->status, IBV_WC_WR_FLUSH_ERR);
		ibv_end_poll(cq);
	}
}
