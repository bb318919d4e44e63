/* Objects that are made with the adapter's own commands. Fields are given by their first bits. */
#include <string.h>
#include <sys/mman.h>

#include "direct.h"

enum { CREATE_MKEY = 0x200, CREATE_CQ = 0x400, CREATE_QP = 0x500, CREATE_DCT = 0x710, CREATE_RMP = 0x90c };
enum { RST2INIT = 0x502, INIT2RTR, RTR2RTS, TO_ERR = 0x507, QUERY_QP = 0x50b };
/* Where the contexts are in their commands. */
enum { CQC = 0x80, MKC = 0x80, QPC = 0xc0, WQ = 0x280 };
/* Where things are in the umem. */
enum { CQ_AT = 0, SQ_AT = 4096, SRQ_AT = 8192, RECORDS_AT = 12288, UMEM_SIZE = 16384 };
enum { LOG_DEPTH = 4, USER_INDEX = 0xabcdef, COMPLETION = 0, LAST_WQE = 0x13 };

static uint8_t in[0x130], out[0x130];

static void set(unsigned bit, unsigned width, uint64_t value)
{
	for (unsigned at = bit + width; at-- > bit; value >>= 1)
		in[at / 8] = (in[at / 8] & ~(0x80 >> at % 8)) | (value & 1) << (7 - at % 8);
}

static uint64_t get(unsigned bit, unsigned width)
{
	uint64_t value = 0;

	for (unsigned at = bit; at < bit + width; at++)
		value = value << 1 | (out[at / 8] >> (7 - at % 8) & 1);
	return value;
}

static void begin(uint16_t opcode, uint32_t number)
{
	memset(in, 0, sizeof in);
	set(0, 16, opcode);
	set(0x48, 24, number);
}

#define COMMAND in, sizeof in, out, sizeof out
#define NUMBER get(0x48, 24)

static uint32_t pdn(const struct end *end)
{
	struct mlx5dv_pd shown;

	CHECK_OK(mlx5dv_init_obj(&(struct mlx5dv_obj){.pd = {end->pd, &shown}}, MLX5DV_OBJ_PD));
	return shown.pdn;
}

/* Side B's, which stand in for those of its end. */
static uint8_t *memory;
static struct mlx5dv_devx_umem *umem;
static struct mlx5dv_devx_uar *uar;
static struct mlx5dv_devx_obj *cq, *rmp, *qp;

/* Its entries have 128 bytes. */
static void create_cq(void)
{
	begin(CREATE_CQ, 0);
	set(CQC + 0x8, 3, 1);
	set(CQC + 0x20, 32, umem->umem_id);
	set(CQC + 0x63, 5, LOG_DEPTH);
	set(CQC + 0x68, 24, uar->page_id);
	set(CQC + 0x1c0, 64, RECORDS_AT);
	set(0x280, 64, CQ_AT);
	set(0x2c0, 32, umem->umem_id);
	cq = MUST(mlx5dv_devx_obj_create(b->context, COMMAND));
	qb.cq = (struct mlx5dv_cq){
		memory + CQ_AT, (void *)memory + RECORDS_AT, 1 << LOG_DEPTH, 128, uar->base_addr, NUMBER, 0};
}

/* It is cyclic, with one buffer in each WQE. */
static void create_rmp(void)
{
	begin(CREATE_RMP, 0);
	set(0x108, 4, 1);
	set(WQ, 4, 1);
	set(WQ + 0x48, 24, pdn(b));
	set(WQ + 0x80, 64, RECORDS_AT + 64);
	set(WQ + 0x10c, 4, 5);
	set(WQ + 0x11b, 5, LOG_DEPTH);
	set(WQ + 0x140, 32, umem->umem_id);
	set(WQ + 0x160, 32, umem->umem_id);
	set(WQ + 0x180, 64, SRQ_AT);
	rmp = MUST(mlx5dv_devx_obj_create(b->context, COMMAND));
	qb.srq = (struct mlx5dv_srq){memory + SRQ_AT, (void *)memory + RECORDS_AT + 64, 32, .srqn = NUMBER};
}

static void describe_qp(void)
{
	begin(CREATE_QP, 0);
	set(QPC + 0x28, 24, pdn(b));
	set(QPC + 0x51, 4, LOG_DEPTH);
	set(QPC + 0x68, 24, uar->page_id);
	set(QPC + 0x88, 24, USER_INDEX);
	set(QPC + 0x3e8, 24, qb.cq.cqn);
	set(QPC + 0x4e8, 24, qb.cq.cqn);
	set(QPC + 0x500, 64, RECORDS_AT + 128);
	set(QPC + 0x565, 3, 1);
	set(QPC + 0x568, 24, qb.srq.srqn);
	set(QPC + 0x638, 8, 2);
	set(QPC + 0x720, 32, umem->umem_id);
	set(0x800, 64, SQ_AT);
	set(0x840, 32, umem->umem_id);
}

static void create_objects(void)
{
	memory = map_blank(UMEM_SIZE);
	memset(memory + RECORDS_AT, 0, UMEM_SIZE - RECORDS_AT);
	umem = MUST(mlx5dv_devx_umem_reg(b->context, memory, UMEM_SIZE, IBV_ACCESS_LOCAL_WRITE));
	uar = MUST(mlx5dv_devx_alloc_uar(b->context, 0));
	create_cq();
	create_rmp();
	describe_qp();
	qp = MUST(mlx5dv_devx_obj_create(b->context, COMMAND));
	b->qpn = qb.qpn = NUMBER;
	qb.qp = (struct mlx5dv_qp){
		(void *)memory + RECORDS_AT + 128, {memory + SQ_AT, 1 << LOG_DEPTH, 64}, .bf = {uar->reg_addr, 0}};
}

static void raise_qp(void)
{
	for (int opcode = RST2INIT; opcode <= RTR2RTS; opcode++) {
		begin(opcode, qb.qpn);
		set(QPC + 0x40, 3, b->port.active_mtu);
		set(QPC + 0xa8, 24, a->qpn);
		set(QPC + 0xf0, 16, a->lid);
		set(QPC + 0x100, 5, 20);
		memcpy(in + (QPC + 0x140) / 8, &a->gid, 16);
		set(QPC + 0x1e8, 8, PORT);
		set(QPC + 0x38d, 6, 077);
		set(QPC + 0x3c8, 24, b->psn);
		set(QPC + 0x490, 3, 7);
		set(QPC + 0x4a3, 5, 12);
		set(QPC + 0x4a8, 24, a->psn);
		CHECK_OK(mlx5dv_devx_obj_modify(qp, COMMAND));
	}
}

/* Side A keeps its QP of the verbs. */
static void connect_devx(void)
{
	OPEN();
	AT(B) {
		create_objects();
		raise_qp();
	}
	AT(A) end_raise(a, IBV_QPS_RTS);
}

CASE(a_qp_of_devx_talks_to_one_of_the_verbs, BOTH_LINKS)
{
	connect_devx();
	for (int round = 0; round < 40; round++) {
		AT(B) post_shared_receive(&qb, round % (1 << LOG_DEPTH), slice(b->mr, 0, 100));
		AT(A) {
			fill(a->buffer, 64, round);
			PERFORM(a, SUCCESS, SEND, 64);
		}
		AT(B) {
			struct mlx5_cqe64 *cqe = EXPECT_CQE(&qb, RESP_SEND, round);

			CHECK(cqe->op_own & MLX5_INLINE_SCATTER_64);
			CHECK_EQ(be32toh(cqe->srqn_uidx), USER_INDEX);
			CHECK_PATTERN(cqe - 1, 64, round);
		}
	}
	AT(B) {
		fill(b->buffer, 1000, 1);
		EXPECT_CQE(&qb, REQ, post_simple(&qb, b, MLX5_OPCODE_RDMA_WRITE, 1000));
		begin(QUERY_QP, qb.qpn);
		CHECK_OK(mlx5dv_devx_obj_query(qp, COMMAND));
		CHECK_EQ(get(QPC, 4), IBV_QPS_RTS);
		CHECK_EQ(get(QPC + 0xa8, 24), a->qpn);
	}
	AT(A) CHECK_HOLDS(a, 0, 1000, 1);
}

static uint64_t next_cookie(struct mlx5dv_devx_event_channel *channel)
{
	struct mlx5dv_devx_async_event_hdr event;

	CHECK(readable(channel->fd, PATIENCE_SECONDS * 1000));
	CHECK_EQ(mlx5dv_devx_get_event(channel, &event, sizeof event), sizeof event);
	return event.cookie;
}

CASE(events_go_to_their_subscribers, "local+mlx5")
{
	connect_devx();
	struct mlx5dv_devx_event_channel *channel =
		MUST(mlx5dv_devx_create_event_channel(b->context, MLX5DV_DEVX_CREATE_EVENT_CHANNEL_FLAGS_OMIT_EV_DATA));

	CHECK_OK(mlx5dv_devx_subscribe_devx_event(channel, cq, 2, &(uint16_t){COMPLETION}, 11));
	CHECK_OK(mlx5dv_devx_subscribe_devx_event(channel, qp, 2, &(uint16_t){LAST_WQE}, 22));
	arm(&qb, false);
	post_simple(&qb, b, MLX5_OPCODE_RDMA_WRITE, 8);
	CHECK_EQ(next_cookie(channel), 11);
	begin(TO_ERR, qb.qpn);
	CHECK_OK(mlx5dv_devx_obj_modify(qp, COMMAND));
	CHECK_EQ(next_cookie(channel), 22);
	set_nonblocking(channel->fd, true);
	CHECK_FAILS(mlx5dv_devx_get_event(channel, (void *)out, sizeof out), -1, EAGAIN);
	CHECK(!readable(b->context->async_fd, 0));
	mlx5dv_devx_destroy_event_channel(channel);
}

CASE(an_object_in_use_stays, "local+mlx5")
{
	listen_in();
	connect_devx();
	CHECK_EQ(mlx5dv_devx_obj_destroy(cq), EBUSY);
	CHECK_EQ(mlx5dv_devx_obj_destroy(rmp), EBUSY);
	CHECK_OK(mlx5dv_devx_obj_destroy(qp));
	CHECK_OK(mlx5dv_devx_obj_destroy(cq));
	CHECK_EQ(mlx5dv_devx_umem_dereg(umem), EBUSY);
	CHECK_OK(mlx5dv_devx_obj_destroy(rmp));
	CHECK_OK(mlx5dv_devx_umem_dereg(umem));
	mlx5dv_devx_free_uar(uar);
	pair_close();
}

CASE(a_umem_keeps_its_pages_and_ends_with_its_context, "local+mlx5")
{
	listen_in();
	connect_devx();
	post_shared_receive(&qb, 0, slice(b->mr, 0, 100));
	CHECK_OK(munmap(memory, UMEM_SIZE));
	fill(a->buffer, 100, 1);
	PERFORM(a, SUCCESS, SEND, 100);
	CHECK_HOLDS(b, 0, 100, 1);
	CHECK_OK(ibv_close_device(b->context));
}

/* As UCX does for its fence and its atomics: one entry of 2 GiB, which starts below the region. */
CASE(an_indirect_key_reaches_only_its_region, MLX5)
{
	static struct mlx5dv_devx_obj *key;

	listen_in();
	CONNECT();
	AT(B) {
		fill(b->buffer, b->size, 1);
		begin(CREATE_MKEY, 0);
		set(MKC + 0x13, 1, 1);
		set(MKC + 0x16, 2, 3);
		set(MKC + 0x38, 8, 0x5a);
		set(MKC + 0x68, 24, pdn(b));
		set(MKC + 0xc0, 64, 1 << 30);
		set(MKC + 0x1db, 5, 31);
		set(0x300, 32, 1);
		set(0x8a0, 32, b->mr->lkey);
		set(0x8c0, 64, (uintptr_t)b->buffer - 4096);
		key = MUST(mlx5dv_devx_obj_create(b->context, COMMAND));
		b->window = (struct window){4096, NUMBER << 8 | 0x5a};
	}
	AT(A) {
		PERFORM(a, SUCCESS, READ, a->size);
		CHECK_HOLDS(a, 0, a->size, 1);
		PERFORM(a, REM_ACCESS_ERR, READ, a->size, .remote_offset = 1);
	}
	pair_reconnect();
	AT(A) PERFORM(a, REM_ACCESS_ERR, WRITE, 8);
	pair_reconnect();
	AT(B) end_deregister(b);
	AT(A) PERFORM(a, REM_ACCESS_ERR, READ, 8);
	AT(B) CHECK_OK(mlx5dv_devx_obj_destroy(key));
}

CASE(a_bad_command_is_refused, "local+mlx5")
{
	static const uint16_t opcodes[] = {CREATE_MKEY, CREATE_CQ, CREATE_QP, CREATE_DCT, CREATE_RMP};
	uint64_t seed = 1;

	listen_in();
	connect_devx();
	begin(0x7777, 0);
	CHECK_EQ(mlx5dv_devx_general_cmd(b->context, COMMAND), EOPNOTSUPP);
	CHECK_EQ(get(0, 8), 2);
	begin(RST2INIT, qb.qpn);
	CHECK_EQ(mlx5dv_devx_obj_modify(qp, COMMAND), EINVAL);
	describe_qp();
	set(0x800, 64, UMEM_SIZE - 64);
	CHECK_FAILS(mlx5dv_devx_obj_create(b->context, COMMAND), NULL, EINVAL);
	SAID("*mlx5dv_devx_obj_create*exceeds its umem*");

	for (int round = 0; round < 5000; round++) {
		describe_qp();
		set(0, 16, opcodes[draw_below(&seed, COUNT(opcodes))]);
		for (int changes = draw_below(&seed, 20); changes > 0; changes--)
			in[2 + draw_below(&seed, sizeof in - 2)] = draw_below(&seed, 256);
		size_t length = round % 4 ? sizeof in : draw_below(&seed, sizeof in);
		struct mlx5dv_devx_obj *object = mlx5dv_devx_obj_create(b->context, in, length, out, sizeof out);

		if (object)
			CHECK_OK(mlx5dv_devx_obj_destroy(object));
		else
			CHECK(errno == EINVAL || errno == EOPNOTSUPP);
	}
}
