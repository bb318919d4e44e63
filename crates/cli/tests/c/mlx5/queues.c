/* Queues of the verbs, driven through their buffers and doorbells. */
#include <stdlib.h>
#include <sys/resource.h>

#include "direct.h"

static void check_operations(void)
{
	enum { LENGTH = 40000 };

	DIRECT();
	AT(A) fill(a->buffer, LENGTH, 1);
	AT(B) post_receive(&qb, slice(b->mr, 0, LENGTH));
	AT(A) {
		struct mlx5_cqe64 *cqe = EXPECT_CQE(&qa, REQ, post_simple(&qa, a, MLX5_OPCODE_SEND_IMM, LENGTH));

		CHECK_EQ(be32toh(cqe->sop_drop_qpn), MLX5_OPCODE_SEND_IMM << 24 | a->qpn);
	}
	AT(B) {
		struct mlx5_cqe64 *cqe = EXPECT_CQE(&qb, RESP_SEND_IMM, 0);

		CHECK_EQ(be32toh(cqe->byte_cnt), LENGTH);
		CHECK_EQ(be32toh(cqe->imm_inval_pkey), IMMEDIATE);
		CHECK_EQ(be32toh(cqe->sop_drop_qpn), b->qpn);
		CHECK_HOLDS(b, 0, LENGTH, 1);
		post_receive(&qb, slice(b->mr, 0, 1));
	}
	AT(A) {
		fill(a->buffer, LENGTH, 2);
		EXPECT_CQE(&qa, REQ, post_simple(&qa, a, MLX5_OPCODE_RDMA_WRITE_IMM, LENGTH));
	}
	AT(B) {
		EXPECT_CQE(&qb, RESP_WR_IMM, 1);
		CHECK_HOLDS(b, 0, LENGTH, 2);
		fill(b->buffer, LENGTH, 3);
	}
	AT(A) {
		EXPECT_CQE(&qa, REQ, post_simple(&qa, a, MLX5_OPCODE_RDMA_READ, LENGTH));
		CHECK_HOLDS(a, 0, LENGTH, 3);
	}
}

CASE(each_operation_moves_its_data, BOTH_LINKS " asleep+mlx5+chaos")
{
	check_operations();
}

CASE(wqes_reach_another_host, "asleep+mlx5+wire")
{
	/* The entry for IPv4 and RoCE v2. */
	CHECK_OK(setenv("RDMA_GID", "3", 1));
	check_operations();
}

static uint64_t atomic(uint8_t opcode, uint64_t swap_add, uint64_t compare)
{
	struct wqe wqe = wqe_begin(&qa, opcode, SIGNALLED);

	wqe_remote(&wqe, b->window.address, b->window.rkey);
	wqe_add(&wqe, &(struct mlx5_wqe_atomic_seg){htobe64(swap_add), htobe64(compare)}, 16);
	wqe_pointer(&wqe, slice(a->mr, 0, 8));
	EXPECT_CQE(&qa, REQ, wqe_post(&qa, &wqe));
	return *(uint64_t *)a->buffer;
}

CASE(atomics_work_in_the_byte_order_of_the_host, MLX5)
{
	DIRECT();
	AT(B) *(uint64_t *)b->buffer = 255;
	AT(A) {
		CHECK_EQ(atomic(MLX5_OPCODE_ATOMIC_FA, 2, 0), 255);
		CHECK_EQ(atomic(MLX5_OPCODE_ATOMIC_CS, 9, 257), 257);
	}
	AT(B) CHECK_EQ(*(uint64_t *)b->buffer, 9);
}

CASE(wqes_and_cqes_wrap_around_their_rings, MLX5)
{
	enum { HEADER = 100, LENGTH = 300, ROUNDS = 25000 };

	DIRECT(.depth = 4);
	AT(A) {
		fill(a->buffer, LENGTH, 1);
		/* Three blocks each, so the 16 bits of the counter wrap too. */
		for (int round = 0; round < ROUNDS; round++) {
			struct wqe wqe = wqe_begin(&qa, MLX5_OPCODE_RDMA_WRITE, round % 5 == 4 ? SIGNALLED : 0);

			wqe_remote(&wqe, b->window.address, b->window.rkey);
			wqe_inline(&wqe, a->buffer, HEADER);
			wqe_pointer(&wqe, slice(a->mr, HEADER, LENGTH - HEADER));
			uint16_t index = wqe_post(&qa, &wqe);
			if (round % 5 == 4)
				EXPECT_CQE(&qa, REQ, index);
		}
		CHECK(!peek_cqe(&qa));
	}
	AT(B) CHECK_HOLDS(b, 0, LENGTH, 1);
}

CASE(a_nop_completes_after_what_came_before_it, MLX5 " asleep+mlx5+chaos")
{
	DIRECT();
	AT(B) fill(b->buffer, b->size, 1);
	AT(A) {
		struct wqe wqe = wqe_begin(&qa, MLX5_OPCODE_RDMA_READ, 0);

		wqe_remote(&wqe, b->window.address, b->window.rkey);
		wqe_pointer(&wqe, slice(a->mr, 0, a->size));
		wqe_write(&qa, &wqe);
		wqe = wqe_begin(&qa, MLX5_OPCODE_NOP, SIGNALLED | MLX5_WQE_CTRL_FENCE);
		EXPECT_CQE(&qa, REQ, wqe_post(&qa, &wqe));
		CHECK_HOLDS(a, 0, a->size, 1);
	}
}

CASE(an_srq_follows_its_list_and_short_messages_go_into_their_cqes, MLX5)
{
	static const uint16_t order[] = {0, 5, 2, 7};

	DIRECT(.srq = true, .depth = 7);
	AT(B) {
		CHECK_EQ(qb.srq.tail, 7);
		for (int i = 0; i < 3; i++) {
			struct mlx5_wqe_srq_next_seg *link = qb.srq.buf + order[i] * qb.srq.stride;

			link->next_wqe_index = htobe16(order[i + 1]);
			post_shared_receive(&qb, order[i], slice(b->mr, 100 * i, 100));
		}
	}
	AT(A) {
		fill(a->buffer, 100, 1);
		for (int length = 31; length <= 33; length++)
			EXPECT_CQE(&qa, REQ, post_simple(&qa, a, MLX5_OPCODE_SEND, length));
	}
	AT(B) for (int i = 0; i < 3; i++) {
		struct mlx5_cqe64 *cqe = EXPECT_CQE(&qb, RESP_SEND, order[i]);

		CHECK_EQ(cqe->op_own & MLX5_INLINE_SCATTER_32, i < 2 ? MLX5_INLINE_SCATTER_32 : 0);
		CHECK_PATTERN(i < 2 ? (uint8_t *)cqe : b->buffer + 200, 31 + i, 1);
	}
}

/* Receives have no register to ring, so only the datagram's arrival can make the adapter look. */
CASE(a_datagram_finds_the_receive_that_was_posted_just_before, BOTH_LINKS)
{
	DIRECT(.type = IBV_QPT_UD);
	for (int round = 0; round < 200; round++) {
		AT(B) post_receive(&qb, slice(b->mr, 0, GRH_SIZE + 8));
		AT(A) {
			bool compact = round % 2 && a->port.link_layer != IBV_LINK_LAYER_ETHERNET;
			struct wqe wqe = wqe_begin(&qa, MLX5_OPCODE_SEND, SIGNALLED);

			fill(a->buffer, 8, round);
			wqe_address(&wqe, a->ah, b->qpn, (uint64_t)QKEY << 32, compact);
			wqe_inline(&wqe, a->buffer, 8);
			EXPECT_CQE(&qa, REQ, wqe_post(&qa, &wqe));
		}
		AT(B) {
			uint32_t source = be32toh(EXPECT_CQE(&qb, RESP_SEND, round)->flags_rqpn);

			CHECK_EQ(source & 0xffffff, a->qpn);
			CHECK_EQ(source >> 28, b->port.link_layer == IBV_LINK_LAYER_ETHERNET);
			CHECK_PATTERN(b->buffer + GRH_SIZE, 8, round);
		}
	}
}

static void take_event(struct end *end, struct queues *queues)
{
	struct ibv_cq *cq;
	void *context;

	CHECK(readable(end->channel->fd, PATIENCE_SECONDS * 1000));
	CHECK_OK(ibv_get_cq_event(end->channel, &cq, &context));
	ibv_ack_cq_events(cq, 1);
	queues->events++;
}

CASE(the_doorbell_of_a_cq_arms_it, MLX5)
{
	DIRECT(.channel = true);
	AT(B) {
		for (int i = 0; i < 3; i++)
			post_receive(&qb, slice(b->mr, 0, 8));
		arm(&qb, true);
	}
	AT(A) {
		post_simple(&qa, a, MLX5_OPCODE_SEND, 8);
		/* An entry that is there already counts, since the request has the consumer index. */
		WAIT_UNTIL(peek_cqe(&qa));
		CHECK(!readable(a->channel->fd, 0));
		arm(&qa, false);
		take_event(a, &qa);
		EXPECT_CQE(&qa, REQ, 0);
		arm(&qa, false);
		settle();
		CHECK(!readable(a->channel->fd, 0));
	}
	AT(B) CHECK(!readable(b->channel->fd, 0));
	AT(A) {
		struct wqe wqe = wqe_begin(&qa, MLX5_OPCODE_SEND, SIGNALLED | MLX5_WQE_CTRL_SOLICITED);

		wqe_post(&qa, &wqe);
		take_event(a, &qa);
	}
	AT(B) {
		take_event(b, &qb);
		CHECK(!mlx5dv_get_cqe_se(EXPECT_CQE(&qb, RESP_SEND, 0)));
		CHECK(mlx5dv_get_cqe_se(EXPECT_CQE(&qb, RESP_SEND, 1)));
	}
}

CASE(the_verbs_still_work_on_exposed_queues, MLX5)
{
	DIRECT(.depth = 4);
	for (int round = 0; round < 20; round++)
		transfer(SEND, 100);
	AT(A) {
		qa.taken = 20;
		POST(a, WRITE, 8);
		CHECK_EQ(be32toh(EXPECT_CQE(&qa, REQ, 20)->sop_drop_qpn) >> 24, MLX5_OPCODE_RDMA_WRITE);
	}
}

CASE(a_wqe_waits_for_its_doorbell, MLX5)
{
	DIRECT();
	AT(A) {
		struct wqe wqe = wqe_begin(&qa, MLX5_OPCODE_NOP, SIGNALLED);

		wqe_write(&qa, &wqe);
		qa.qp.dbrec[MLX5_SND_DBR] = htobe32(1);
		settle();
		CHECK(!peek_cqe(&qa));
		ring(&qa);
		EXPECT_CQE(&qa, REQ, 0);
	}
}

CASE(an_error_flushes_and_a_reset_starts_the_queues_again, MLX5 " asleep+mlx5+chaos")
{
	DIRECT();
	AT(A) {
		post_receive(&qa, slice(a->mr, 0, 8));
		end_move(a, IBV_QPS_ERR);
		EXPECT_ERROR(&qa, RESP_ERR, 0, WR_FLUSH);
		post_receive(&qa, slice(a->mr, 0, 8));
		EXPECT_ERROR(&qa, RESP_ERR, 1, WR_FLUSH);
		EXPECT_ERROR(&qa, REQ_ERR, post_simple(&qa, a, MLX5_OPCODE_SEND, 8), WR_FLUSH);
		qa.blocks = qa.receives = 0;
	}
	pair_reconnect();
	AT(A) EXPECT_CQE(&qa, REQ, post_simple(&qa, a, MLX5_OPCODE_RDMA_WRITE, 8));
}

CASE(a_cq_overruns_unless_its_consumer_index_moves, MLX5)
{
	listen_in();
	DIRECT(.cqe = 3);
	AT(A) {
		for (int i = 0; i < 5; i++)
			post_simple(&qa, a, MLX5_OPCODE_RDMA_WRITE, 8);
		EXPECT_EVENT(a, CQ_ERR);
	}
}

static long context_switches(void)
{
	struct rusage usage;

	CHECK_OK(getrusage(RUSAGE_SELF, &usage));
	return usage.ru_nvcsw;
}

CASE(at_rest_the_adapter_looks_a_hundred_times_a_second, "local+mlx5" NATIVE)
{
	DIRECT();
	EXPECT_CQE(&qa, REQ, post_simple(&qa, a, MLX5_OPCODE_RDMA_WRITE, 8));
	sleep_us(200000);
	double start = now();
	long before = context_switches();
	sleep_us(300000);
	CHECK_THAT(context_switches() - before, <=, 110 * (now() - start) + 5);
	EXPECT_CQE(&qa, REQ, post_simple(&qa, a, MLX5_OPCODE_RDMA_WRITE, 8));
}

CASE(status_shows_the_size_of_the_ring, "local+mlx5" NATIVE)
{
	DIRECT();
	EXPECT_CQE(&qa, REQ, post_simple(&qa, a, MLX5_OPCODE_RDMA_WRITE, 8));
	SHOWS(softverbs("status").text, "*0x%06x  RC *  0/%u *", a->qpn, qa.qp.sq.wqe_cnt);
}
