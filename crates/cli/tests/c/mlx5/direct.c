#include "direct.h"

#include <stdatomic.h>
#include <string.h>

enum { SEGMENT = 16, BLOCK = MLX5_SEND_WQE_BB, CONSUMER_INDEX = 0, ARM = 1 };

struct queues qa, qb;

void expose(struct queues *queues, const struct end *end)
{
	struct mlx5dv_obj objects = {
		.qp = {end->qp, &queues->qp}, .cq = {end->cq, &queues->cq}, .srq = {end->srq, &queues->srq}};

	*queues = (struct queues){.qpn = end->qpn, .srq.comp_mask = MLX5DV_SRQ_MASK_SRQN};
	CHECK_OK(mlx5dv_init_obj(&objects, MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ | (end->srq ? MLX5DV_OBJ_SRQ : 0)));
}

void expose_both(void)
{
	AT(A) expose(&qa, a);
	AT(B) expose(&qb, b);
}

struct wqe wqe_begin(const struct queues *queues, uint8_t opcode, uint8_t flags)
{
	struct wqe wqe = {.length = SEGMENT};

	mlx5dv_set_ctrl_seg(&wqe.control, queues->blocks, opcode, 0, queues->qpn, flags, 1, 0, htobe32(IMMEDIATE));
	return wqe;
}

void wqe_add(struct wqe *wqe, const void *segment, size_t length)
{
	memcpy(wqe->bytes + wqe->length, segment, length);
	wqe->length += (length + SEGMENT - 1) / SEGMENT * SEGMENT;
	wqe->bytes[7] = wqe->length / SEGMENT;
}

void wqe_address(struct wqe *wqe, struct ibv_ah *ah, uint32_t qpn, uint64_t key, bool compact)
{
	struct mlx5dv_ah shown;

	CHECK_OK(mlx5dv_init_obj(&(struct mlx5dv_obj){.ah = {ah, &shown}}, MLX5DV_OBJ_AH));
	struct mlx5_wqe_av av = *shown.av;
	av.key.dc_key = htobe64(key);
	av.dqp_dct = htobe32(qpn | (compact ? 0 : MLX5_EXTENDED_UD_AV));
	wqe_add(wqe, &av, compact ? SEGMENT : sizeof av);
}

void wqe_remote(struct wqe *wqe, uint64_t address, uint32_t rkey)
{
	wqe_add(wqe, &(struct mlx5_wqe_raddr_seg){htobe64(address), htobe32(rkey), 0}, SEGMENT);
}

static struct mlx5_wqe_data_seg pointer(struct ibv_sge sge)
{
	return (struct mlx5_wqe_data_seg){htobe32(sge.length), htobe32(sge.lkey), htobe64(sge.addr)};
}

void wqe_pointer(struct wqe *wqe, struct ibv_sge sge)
{
	struct mlx5_wqe_data_seg segment = pointer(sge);

	wqe_add(wqe, &segment, SEGMENT);
}

void wqe_inline(struct wqe *wqe, const void *bytes, uint32_t length)
{
	struct {
		uint32_t count;
		uint8_t bytes[1000];
	} segment = {.count = htobe32(length | MLX5_INLINE_SEG)};

	memcpy(segment.bytes, bytes, length);
	wqe_add(wqe, &segment, sizeof segment.count + length);
}

uint16_t wqe_write(struct queues *queues, const struct wqe *wqe)
{
	uint16_t index = queues->blocks;

	for (size_t at = 0; at < wqe->length; at += BLOCK)
		memcpy(queues->qp.sq.buf + queues->blocks++ % queues->qp.sq.wqe_cnt * BLOCK, wqe->bytes + at, BLOCK);
	return index;
}

static void set_record(__be32 *word, uint32_t value)
{
	atomic_store((_Atomic uint32_t *)word, htobe32(value));
}

static void set_register(void *address, uint64_t value)
{
	atomic_store((_Atomic uint64_t *)address, htobe64(value));
}

void ring(struct queues *queues)
{
	set_record(&queues->qp.dbrec[MLX5_SND_DBR], queues->blocks);
	set_register(queues->qp.bf.reg, (uint64_t)queues->blocks << 40 | queues->qpn << 8);
}

uint16_t wqe_post(struct queues *queues, const struct wqe *wqe)
{
	uint16_t index = wqe_write(queues, wqe);

	ring(queues);
	return index;
}

uint16_t post_simple(struct queues *queues, const struct end *end, uint8_t opcode, size_t length)
{
	struct wqe wqe = wqe_begin(queues, opcode, SIGNALLED);

	if (opcode != MLX5_OPCODE_SEND && opcode != MLX5_OPCODE_SEND_IMM)
		wqe_remote(&wqe, end->other->window.address, end->other->window.rkey);
	wqe_pointer(&wqe, slice(end->mr, 0, length));
	return wqe_post(queues, &wqe);
}

static void fill_receive(struct mlx5_wqe_data_seg *list, size_t room, struct ibv_sge sge)
{
	list[0] = pointer(sge);
	if (room > SEGMENT)
		list[1] = pointer((struct ibv_sge){.lkey = MLX5_INVALID_LKEY});
}

void post_receive(struct queues *queues, struct ibv_sge sge)
{
	uint32_t stride = queues->qp.rq.stride;

	fill_receive(queues->qp.rq.buf + queues->receives % queues->qp.rq.wqe_cnt * stride, stride, sge);
	set_record(&queues->qp.dbrec[MLX5_RCV_DBR], ++queues->receives);
}

void post_shared_receive(struct queues *queues, uint16_t index, struct ibv_sge sge)
{
	fill_receive(queues->srq.buf + index * queues->srq.stride + SEGMENT, queues->srq.stride - SEGMENT, sge);
	set_record(queues->srq.dbrec, ++queues->receives);
}

struct mlx5_cqe64 *peek_cqe(const struct queues *queues)
{
	const struct mlx5dv_cq *cq = &queues->cq;
	struct mlx5_cqe64 *cqe = cq->buf + (queues->taken % cq->cqe_cnt + 1) * cq->cqe_size - sizeof *cqe;
	uint8_t op_own = atomic_load((_Atomic uint8_t *)&cqe->op_own);

	return op_own >> 4 != MLX5_CQE_INVALID && (op_own & 1) == queues->taken / cq->cqe_cnt % 2 ? cqe : NULL;
}

struct mlx5_cqe64 *expect_cqe(const char *where, struct queues *queues, uint8_t opcode, uint16_t counter)
{
	WAIT_AT(where, peek_cqe(queues));
	struct mlx5_cqe64 *cqe = peek_cqe(queues);

	if (mlx5dv_get_cqe_opcode(cqe) != opcode || be16toh(cqe->wqe_counter) != counter)
		fail(where, "the CQE has opcode %d, counter %d and syndrome %#x, expected opcode %d and counter %d",
		     mlx5dv_get_cqe_opcode(cqe), be16toh(cqe->wqe_counter),
		     ((struct mlx5_err_cqe *)cqe)->syndrome, opcode, counter);
	set_record(&queues->cq.dbrec[CONSUMER_INDEX], ++queues->taken & 0xffffff);
	return cqe;
}

void expect_error(const char *where, struct queues *queues, uint8_t opcode, uint16_t counter, uint8_t syndrome)
{
	struct mlx5_err_cqe *cqe = (void *)expect_cqe(where, queues, opcode, counter);

	if (cqe->syndrome != syndrome)
		fail(where, "the syndrome is %#x, expected %#x", cqe->syndrome, syndrome);
}

void arm(struct queues *queues, bool solicited_only)
{
	uint32_t word = (queues->events & 3) << 28 | (solicited_only ? MLX5_CQ_DB_REQ_NOT_SOL : 0) | queues->taken;

	set_record(&queues->cq.dbrec[ARM], word);
	set_register(queues->cq.cq_uar + MLX5_CQ_DOORBELL, (uint64_t)word << 32 | queues->cq.cqn);
}
