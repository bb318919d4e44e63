/* DC, through libmlx5's calls and through WQEs. */
#include <signal.h>
#include <stdlib.h>

#include "direct.h"

static const uint64_t KEY = 0x1122334455667788;

#define ON_WIRE " asleep+wire+mlx5"

/* Replaces the end's QP with one of DC, and takes that as far up as it goes. */
static void become(struct end *end, enum mlx5dv_dc_type type)
{
	bool initiates = type == MLX5DV_DCTYPE_DCI;
	struct ibv_qp_init_attr_ex init = {
		.send_cq = end->cq,
		.recv_cq = end->cq,
		.srq = end->srq,
		.cap = {.max_send_wr = initiates ? 16 : 0, .max_send_sge = initiates},
		.qp_type = IBV_QPT_DRIVER,
		.comp_mask = IBV_QP_INIT_ATTR_PD | (initiates ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
		.pd = end->pd,
		.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ |
				  IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD,
	};
	struct mlx5dv_qp_init_attr more = {
		.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC, .dc_init_attr = {type, {initiates ? 0 : KEY}}};
	int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | (initiates ? 0 : IBV_QP_ACCESS_FLAGS),
		[IBV_QPS_RTR] = IBV_QP_PATH_MTU | IBV_QP_AV | (initiates ? 0 : IBV_QP_MIN_RNR_TIMER),
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				IBV_QP_MAX_QP_RD_ATOMIC,
	};

	end_destroy_qp(end);
	end->qp = MUST(mlx5dv_create_qp(end->context, &init, &more));
	for (int state = IBV_QPS_INIT; state <= (initiates ? IBV_QPS_RTS : IBV_QPS_RTR); state++) {
		struct ibv_qp_attr attr = end_transition(end, state).attr;

		CHECK_OK(ibv_modify_qp(end->qp, &attr, IBV_QP_STATE | masks[state]));
		if (state == IBV_QPS_RTS)
			end->ah = MUST(ibv_create_ah(end->pd, &attr.ah_attr));
	}
	end->qpn = end->qp->qp_num;
}

/* On the wire, only this entry of the adapter's table leads to other hosts. */
static void choose_gid(void)
{
	if (getenv("SOFTVERBS_WIRE"))
		CHECK_OK(setenv("RDMA_GID", "3", true));
}

static void open_dc(void)
{
	choose_gid();
	OPEN(.srq = true);
	AT(A) become(a, MLX5DV_DCTYPE_DCI);
	AT(B) become(b, MLX5DV_DCTYPE_DCT);
	AT(A) fill(a->buffer, 100, 1);
}

/* Returns the microseconds from the post to the completion. */
static long send_in_a_batch(void)
{
	long *taken = shared(sizeof *taken);

	open_dc();
	AT(B) RECEIVE(b, 7, 0, 100);
	AT(A) {
		struct ibv_qp_ex *qp = MUST(ibv_qp_to_qp_ex(a->qp));

		ibv_wr_start(qp);
		qp->wr_id = 1;
		qp->wr_flags = IBV_SEND_SIGNALED;
		ibv_wr_send(qp);
		mlx5dv_wr_set_dc_addr(mlx5dv_qp_ex_from_ibv_qp_ex(qp), a->ah, b->qpn, KEY);
		ibv_wr_set_sge(qp, a->mr->lkey, (uintptr_t)a->buffer, 100);
		double start = now();

		CHECK_OK(ibv_wr_complete(qp));
		EXPECT(a, 1, SUCCESS);
		*taken = (now() - start) * 1e6;
	}
	AT(B) {
		CHECK_EQ(EXPECT(b, 7, SUCCESS).src_qp, a->qpn);
		CHECK_HOLDS(b, 0, 100, 1);
	}
	return *taken;
}

CASE(a_batch_names_the_target_of_each_request, BOTH_LINKS ON_WIRE) { send_in_a_batch(); }

CASE(a_request_takes_the_time_of_its_cables, "asleep+mlx5+slow")
{
	CHECK_THAT(send_in_a_batch(), >=, slow_us(4, 100));
}

static void post_to(const struct end *target, struct ibv_ah *ah, struct work work)
{
	struct ibv_qp_ex *qp = MUST(ibv_qp_to_qp_ex(a->qp));
	const uint64_t remote = target->window.address + work.remote_offset;

	ibv_wr_start(qp);
	qp->wr_id = work.id;
	qp->wr_flags = IBV_SEND_SIGNALED;
	if (work.opcode == SEND)
		ibv_wr_send(qp);
	else if (work.opcode == WRITE)
		ibv_wr_rdma_write(qp, target->window.rkey, remote);
	else if (work.opcode == READ)
		ibv_wr_rdma_read(qp, target->window.rkey, remote);
	else
		ibv_wr_atomic_fetch_add(qp, target->window.rkey, remote, 1);
	mlx5dv_wr_set_dc_addr(mlx5dv_qp_ex_from_ibv_qp_ex(qp), ah, target->qpn, KEY);
	ibv_wr_set_sge(qp, a->mr->lkey, (uintptr_t)a->buffer + work.offset, work.length);
	CHECK_OK(ibv_wr_complete(qp));
}

CASE(a_target_has_the_roce_version_of_its_gid_index, "asleep+mlx5+ethernet" NATIVE)
{
	static const char *const ipv4[] = {"2", "3"};

	for (int versions = 0; versions < 4; versions++) {
		int initiator = versions % 2, target = versions / 2;

		CHECK_OK(setenv("RDMA_GID", ipv4[here(A) ? initiator : target], true));
		OPEN(.srq = true, .impatient = initiator != target);
		AT(A) become(a, MLX5DV_DCTYPE_DCI);
		AT(B) become(b, MLX5DV_DCTYPE_DCT);
		AT(A) {
			post_to(b, a->ah, WORK(WRITE, 8));
			expect(HERE, a, 0, initiator == target ? IBV_WC_SUCCESS : IBV_WC_RETRY_EXC_ERR);
		}
	}
}

/* One of the three targets is in A's own process, so on the wire the initiator changes carriers too. */
CASE(an_initiator_goes_round_its_targets, "asleep+mlx5" ON_WIRE ON_WIRE "+lossy")
{
	enum { TARGETS = 3, ROUNDS = 8, LENGTH = 40 * KIB + 4, WRITTEN = MIB / 2, COUNTER = MIB - 8 };
	struct end *targets = shared(TARGETS * sizeof *targets);

	choose_gid();
	OPEN(.size = MIB);
	for (int i = 0; i < TARGETS; i++)
		AT(i ? B : A) {
			targets[i].other = a;
			end_open(&targets[i], OPTIONS(.srq = true, .size = MIB));
			become(&targets[i], MLX5DV_DCTYPE_DCT);
			*(uint64_t *)(targets[i].buffer + COUNTER) = 0;
			for (int round = 0; round < ROUNDS; round++)
				RECEIVE(&targets[i], round, round * LENGTH, LENGTH);
		}
	AT(A) {
		struct ibv_ah_attr own = end_transition(&targets[0], IBV_QPS_RTR).attr.ah_attr;
		struct ibv_ah *ah = MUST(ibv_create_ah(a->pd, &own));

		become(a, MLX5DV_DCTYPE_DCI);
		for (int round = 0; round < ROUNDS; round++) {
			fill(a->buffer, LENGTH, round);
			for (int i = 0; i < TARGETS; i++) {
				struct ibv_ah *way = i ? a->ah : ah;
				size_t back = (1 + i) * LENGTH;

				post_to(&targets[i], way, WORK(SEND, LENGTH));
				post_to(&targets[i], way, WORK(WRITE, LENGTH, .remote_offset = WRITTEN));
				post_to(&targets[i], way, WORK(READ, LENGTH, .offset = back, .remote_offset = WRITTEN));
				post_to(&targets[i], way, WORK(FETCH_ADD, 8, .offset = WRITTEN + 8 * i, .remote_offset = COUNTER));
			}
			for (int i = 0; i < 4 * TARGETS; i++)
				EXPECT(a, 0, SUCCESS);
			for (int i = 0; i < TARGETS; i++) {
				CHECK_PATTERN(a->buffer + (1 + i) * LENGTH, LENGTH, round);
				CHECK_EQ(((uint64_t *)(a->buffer + WRITTEN))[i], round);
			}
		}
	}
	for (int i = 0; i < TARGETS; i++)
		AT(i ? B : A) for (int round = 0; round < ROUNDS; round++) {
			CHECK_EQ(EXPECT(&targets[i], round, SUCCESS).byte_len, LENGTH);
			CHECK_PATTERN(targets[i].buffer + round * LENGTH, LENGTH, round);
		}
}

CASE(a_sender_that_is_killed_in_mid_message_aborts_its_receive, "asleep+mlx5" ON_WIRE NATIVE)
{
	enum { LONG = 64 * MIB };

	choose_gid();
	/* Another host finds out when the sender would have given up. */
	OPEN(.srq = true, .size = LONG, .impatient = true);
	AT(A) {
		become(a, MLX5DV_DCTYPE_DCT);
		RECEIVE(a, 7, 0, LONG);
	}
	AT(B) become(b, MLX5DV_DCTYPE_DCI);
	if (here(B)) {
		struct ibv_qp_ex *qp = MUST(ibv_qp_to_qp_ex(b->qp));

		b->buffer[0] = 1;
		ibv_wr_start(qp);
		ibv_wr_send(qp);
		mlx5dv_wr_set_dc_addr(mlx5dv_qp_ex_from_ibv_qp_ex(qp), b->ah, a->qpn, KEY);
		ibv_wr_set_sge(qp, b->mr->lkey, (uintptr_t)b->buffer, LONG);
		CHECK_OK(ibv_wr_complete(qp));
		raise(SIGSTOP);
	} else {
		WAIT_UNTIL(*(volatile uint8_t *)a->buffer == 1);
		EXPECT_NOTHING(a);
		peer_kill();
		EXPECT(a, 7, REM_ABORT_ERR);
		CHECK_EQ(end_state(a), IBV_QPS_RTR);
	}
}

static uint16_t write_with_key(uint64_t key)
{
	struct wqe wqe = wqe_begin(&qa, MLX5_OPCODE_RDMA_WRITE, SIGNALLED);

	wqe_address(&wqe, a->ah, b->qpn, key, false);
	wqe_remote(&wqe, b->window.address, b->window.rkey);
	wqe_pointer(&wqe, slice(a->mr, 0, 100));
	return wqe_post(&qa, &wqe);
}

CASE(a_wqe_needs_the_key_of_its_target, BOTH_LINKS ON_WIRE)
{
	listen_in();
	open_dc();
	AT(A) {
		expose(&qa, a);
		EXPECT_CQE(&qa, REQ, write_with_key(KEY));
		fill(a->buffer, 100, 2);
		EXPECT_ERROR(&qa, REQ_ERR, write_with_key(KEY + 1), REMOTE_ACCESS);
	}
	AT(B) CHECK_HOLDS(b, 0, 100, 1);
}
