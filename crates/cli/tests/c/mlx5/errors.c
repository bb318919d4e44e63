/* WQEs that are malformed or fail, and calls that libmlx5 refuses. */
#include <string.h>

#include "direct.h"

static void start_again(void)
{
	pair_reconnect();
	AT(A) qa.blocks = 0;
}

/* What comes before it succeeds, and what comes after it is flushed. */
static void check_rejected(struct wqe wqe, const char *why)
{
	AT(A) {
		post_simple(&qa, a, MLX5_OPCODE_RDMA_WRITE, a->size);
		wqe_post(&qa, &wqe);
		EXPECT_CQE(&qa, REQ, 0);
		EXPECT_ERROR(&qa, REQ_ERR, 1, LOCAL_QP_OP);
		EXPECT_ERROR(&qa, REQ_ERR, post_simple(&qa, a, MLX5_OPCODE_SEND, 8), WR_FLUSH);
		CHECK_EQ(end_state(a), IBV_QPS_ERR);
		SAID("*WQE 1 on " QPN " failed with IBV_WC_LOC_QP_OP_ERR: %s", a->qpn, why);
	}
	start_again();
}

static struct wqe second(uint8_t opcode)
{
	return wqe_begin(&(struct queues){.qpn = a->qpn, .blocks = 1}, opcode, 0);
}

CASE(a_malformed_wqe_is_explained_and_fails_its_qp, MLX5)
{
	listen_in();
	DIRECT();
	check_rejected(second(0x7e), "its opcode 0x7e is unknown*");
	check_rejected(second(MLX5_OPCODE_RDMA_WRITE), "ds is 1, too few * remote address");
	check_rejected(wqe_begin(&(struct queues){.qpn = 7, .blocks = 1}, 0, 0), "*names QP 0x000007*");
	check_rejected(wqe_begin(&(struct queues){.qpn = a->qpn, .blocks = 9}, 0, 0), "*has the index 9*");

	struct wqe wqe = second(MLX5_OPCODE_SEND);
	wqe_add(&wqe, &(uint32_t){htobe32(MLX5_INLINE_SEG | 13)}, 4);
	check_rejected(wqe, "its 13 bytes of inline data run past*");
	wqe.bytes[7] = 9;
	check_rejected(wqe, "it takes 3 basic blocks, but *");
}

CASE(a_bad_key_has_its_syndrome_and_its_explanation, MLX5)
{
	listen_in();
	DIRECT();
	AT(A) {
		struct wqe wqe = wqe_begin(&qa, MLX5_OPCODE_SEND, 0);

		wqe_inline(&wqe, "header", 6);
		wqe_pointer(&wqe, (struct ibv_sge){(uintptr_t)a->buffer, 8, a->mr->lkey + 1});
		EXPECT_ERROR(&qa, REQ_ERR, wqe_post(&qa, &wqe), LOCAL_PROT);
		SAID("*(wr_id 0) on " QPN " failed with IBV_WC_LOC_PROT_ERR*lkey*", a->qpn);
	}
	start_again();
	AT(B) b->window.rkey++;
	AT(A) EXPECT_ERROR(&qa, REQ_ERR, post_simple(&qa, a, MLX5_OPCODE_RDMA_READ, 8), REMOTE_ACCESS);
}

CASE(random_bytes_end_in_cqes, "local+mlx5")
{
	static const uint8_t opcodes[] = {0, 1, 8, 9, 0xa, 0xb, 0x10, 0x11, 0x12};
	uint64_t seed = 1;

	listen_in();
	DIRECT(.finite_rnr = true);
	for (int round = 0; round < 300; round++) {
		struct wqe wqe = wqe_begin(&qa, opcodes[draw_below(&seed, COUNT(opcodes))], SIGNALLED);

		for (int segments = draw_below(&seed, 12); segments > 0; segments--) {
			uint8_t bytes[16];

			for (size_t i = 0; i < sizeof bytes; i++)
				bytes[i] = draw_below(&seed, 2) ? 0 : draw_below(&seed, 256);
			wqe_add(&wqe, bytes, sizeof bytes);
		}
		wqe_post(&qa, &wqe);
		WAIT_UNTIL(peek_cqe(&qa));
		expect_cqe(HERE, &qa, mlx5dv_get_cqe_opcode(peek_cqe(&qa)), 0);
		start_again();
	}
	EXPECT_CQE(&qa, REQ, post_simple(&qa, a, MLX5_OPCODE_RDMA_WRITE, 8));
}

CASE(a_doorbell_record_far_ahead_is_an_error, MLX5)
{
	listen_in();
	DIRECT();
	AT(A) {
		qa.blocks = 60000;
		ring(&qa);
		EXPECT_ERROR(&qa, REQ_ERR, 0, LOCAL_QP_OP);
		SAID("*the doorbell record is 60000 basic blocks ahead*");
	}
}

CASE(fault_rules_apply_to_wqes, MLX5)
{
	listen_in();
	DIRECT();
	AT(A) {
		CHECK_OK(softverbs("fault add error,op=write,nth=2,status=RETRY_EXC_ERR").status);
		EXPECT_CQE(&qa, REQ, post_simple(&qa, a, MLX5_OPCODE_RDMA_WRITE, 8));
		EXPECT_ERROR(&qa, REQ_ERR, post_simple(&qa, a, MLX5_OPCODE_RDMA_WRITE, 8), TRANSPORT_RETRY_EXC);
	}
}

/* The buffer is changed once the doorbell is rung, which only a prompt adapter forgives. */
CASE(chaos_reads_the_buffer_of_a_wqe_late, "local+mlx5+chaos" NATIVE)
{
	bool was_late = false;

	DIRECT();
	for (int round = 0; round < 2000 && !was_late; round++) {
		struct wqe wqe = wqe_begin(&qa, MLX5_OPCODE_RDMA_WRITE, SIGNALLED);

		a->buffer[0] = 1;
		wqe_remote(&wqe, b->window.address, b->window.rkey);
		wqe_pointer(&wqe, slice(a->mr, 0, 1));
		uint16_t index = wqe_post(&qa, &wqe);
		/* The adapter takes the doorbell as it fetches the WQE, and holds the QP until it is done. */
		WAIT_UNTIL(!*(volatile uint64_t *)qa.qp.bf.reg);
		sleep_us(200);
		end_state(a);
		a->buffer[0] = 2;
		EXPECT_CQE(&qa, REQ, index);
		was_late = !memcmp(b->buffer, "\2", 1);
	}
	CHECK(was_late);
}

CASE(calls_that_are_not_provided_fail_in_their_own_ways, "local+mlx5")
{
	OPEN();
	CHECK(mlx5dv_is_supported(a->context->device));
	CHECK_FAILS(mlx5dv_dr_domain_create(a->context, MLX5DV_DR_DOMAIN_TYPE_NIC_RX), NULL, EOPNOTSUPP);
	CHECK_FAILS(mlx5dv_modify_qp_udp_sport(a->qp, 1), EOPNOTSUPP, EOPNOTSUPP);
	CHECK_FAILS(mlx5dv_init_obj(&(struct mlx5dv_obj){0}, MLX5DV_OBJ_RWQ), EOPNOTSUPP, EOPNOTSUPP);
	CHECK_FAILS(mlx5dv_init_obj(&(struct mlx5dv_obj){0}, MLX5DV_OBJ_QP), EINVAL, EINVAL);

	struct mlx5dv_context answer = {.comp_mask = MLX5DV_CONTEXT_MASK_STRIDING_RQ | MLX5DV_CONTEXT_MASK_DC_ODP_CAPS};
	CHECK_OK(mlx5dv_query_device(a->context, &answer));
	CHECK_EQ(answer.comp_mask, MLX5DV_CONTEXT_MASK_DC_ODP_CAPS);
}
