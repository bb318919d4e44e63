/* Each limit can be reached, and one more is refused in the adapter's name. */
#include <stdlib.h>

#include "model.h"

static struct ibv_qp *create(enum ibv_qp_type type, struct ibv_qp_cap *cap)
{
	struct ibv_qp_init_attr attr = {.send_cq = a->cq, .recv_cq = a->cq, .qp_type = type, .cap = *cap};
	struct ibv_qp *qp = ibv_create_qp(a->pd, &attr);

	*cap = attr.cap;
	return qp;
}

static void meet_limit(size_t offset, const char *name)
{
	struct ibv_qp_cap cap = {1, 1, 1, 1, 0}, larger = cap;
	uint32_t most = *(const uint32_t *)((const char *)&model->most + offset);

	*(uint32_t *)((char *)&cap + offset) = most;
	CHECK_OK(ibv_destroy_qp(MUST(create(a->options.type, &cap))));
	CHECK_EQ(*(uint32_t *)((char *)&cap + offset), most);

	*(uint32_t *)((char *)&larger + offset) = most + 1;
	CHECK_FAILS(create(a->options.type, &larger), NULL, EINVAL);
	/* Programs find the inline size by trying, so that refusal is silent while they go on. */
	if (!larger.max_inline_data)
		SAID("*ibv_create_qp failed*: on %s (*), %s* is *limit of %u*", model->profile, name, most);
}
#define MEET_LIMIT(field) meet_limit(offsetof(struct ibv_qp_cap, field), #field)

CASE(sizes_of_a_qp, EVERY("local"))
{
	open_model();
	MEET_LIMIT(max_send_wr);
	MEET_LIMIT(max_recv_wr);
	MEET_LIMIT(max_send_sge);
	MEET_LIMIT(max_recv_sge);
	if (!(model->has & LOWERS_INLINE)) {
		MEET_LIMIT(max_inline_data);
	} else {
		struct ibv_qp_cap cap = {1, 1, 1, 1, 64};

		MUST(create(a->options.type, &cap));
		CHECK_EQ(cap.max_inline_data, model->most.max_inline_data);
	}
}

CASE(size_of_a_cq_and_rounding, EVERY("local"))
{
	struct ibv_qp_cap cap = {100, 100, 1, 1, 0};

	open_model();
	CHECK_EQ(a->limits.max_cqe, model->most_cqe);
	CHECK_EQ(MUST(ibv_create_cq(a->context, model->most_cqe, NULL, NULL, 0))->cqe, model->most_cqe);
	CHECK_FAILS(ibv_create_cq(a->context, model->most_cqe + 1, NULL, NULL, 0), NULL, EINVAL);
	SAID("*ibv_create_cq failed*: on %s (*), cqe is *limit of %d*", model->profile, model->most_cqe);

	CHECK_EQ(MUST(ibv_create_cq(a->context, 100, NULL, NULL, 0))->cqe, model->cqe);
	MUST(create(a->options.type, &cap));
	CHECK_EQ(cap.max_send_wr, model->send_wr);
	CHECK_EQ(cap.max_recv_wr, model->recv_wr);
}

/* The provider reports 32,768 requests, but that is the number of 64-byte blocks in a send queue. */
CASE(a_send_queue_of_mlx5_counts_blocks, "local+mlx5")
{
	static const struct {
		enum ibv_qp_type type;
		uint64_t operations;
		uint32_t max_inline, max_wr;
	} shapes[] = {
		{IBV_QPT_RC, 0, 60, 8192},
		{IBV_QPT_RC, 0, 61, 6553},
		{IBV_QPT_RC, 0, 828, 2048},
		{IBV_QPT_UD, 0, 0, 16384},
		{IBV_QPT_UD, 0, 956, 2048},
		{IBV_QPT_RC, IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE, 28, 32768},
	};

	open_model();
	CHECK_EQ(a->limits.max_qp_wr, 32768);
	for (size_t i = 0; i < COUNT(shapes); i++) {
		struct ibv_qp_init_attr_ex attr = {
			.send_cq = a->cq,
			.recv_cq = a->cq,
			.cap = {shapes[i].max_wr + 1, 1, 1, 1, shapes[i].max_inline},
			.qp_type = shapes[i].type,
			.comp_mask = IBV_QP_INIT_ATTR_PD | (shapes[i].operations ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
			.pd = a->pd,
			.send_ops_flags = shapes[i].operations,
		};

		CHECK_FAILS(ibv_create_qp_ex(a->context, &attr), NULL, EINVAL);
		attr.cap.max_send_wr--;
		CHECK_OK(ibv_destroy_qp(MUST(ibv_create_qp_ex(a->context, &attr))));
	}
}

CASE(reads_in_flight, WITH_RC("local"))
{
	open_model();
	end_raise(a, IBV_QPS_INIT);
	struct transition move = end_transition(a, IBV_QPS_RTR);

	move.attr.max_dest_rd_atomic = model->most_reads + 1;
	CHECK_EQ(ibv_modify_qp(a->qp, &move.attr, move.mask), EINVAL);
	SAID("*: on %s (*), max_dest_rd_atomic is *limit of %d*", model->profile, model->most_reads);
	move.attr.max_dest_rd_atomic = model->most_reads;
	CHECK_OK(ibv_modify_qp(a->qp, &move.attr, move.mask));
}

static void offered(unsigned feature, void *object)
{
	CHECK_EQ(object ? 0 : errno, model->has & feature ? 0 : EOPNOTSUPP);
}

static void give_up_without_uc(void)
{
	struct ibv_qp_cap cap = {1, 1, 1, 1, 0};

	end_open(a, a->options);
	exit(!create(IBV_QPT_UC, &cap));
}

CASE(what_it_lacks_is_refused, EVERY("local"))
{
	struct ibv_qp_cap cap = {1, 1, 1, 1, 0};
	struct ibv_srq_init_attr srq = {.attr = {.max_wr = 1, .max_sge = 1}};

	open_model();
	offered(HAS_RC, create(IBV_QPT_RC, &cap));
	offered(HAS_UC, create(IBV_QPT_UC, &cap));
	offered(HAS_UD, create(IBV_QPT_UD, &cap));
	offered(HAS_SRQ, ibv_create_srq(a->pd, &srq));
	offered(HAS_WINDOWS, ibv_alloc_mw(a->pd, IBV_MW_TYPE_2));
	CHECK_EQ(a->limits.max_srq > 0, !!(model->has & HAS_SRQ));
	CHECK_EQ(a->limits.max_mw > 0, !!(model->has & HAS_WINDOWS));
	CHECK_EQ(a->limits.atomic_cap != IBV_ATOMIC_NONE, !!(model->has & HAS_ATOMICS));
	if (wait_status(spawn(give_up_without_uc)))
		SAID("*: on %s (*), the adapter does not offer UC QPs*", model->profile);
}

CASE(number_of_qps, "local+efa local+irdma" NATIVE)
{
	struct ibv_qp_cap cap = {1, 1, 1, 1, 0};
	struct ibv_qp *last = NULL;

	open_model();
	CHECK_EQ(a->limits.max_qp, model->has & HAS_RC ? 4092 : 256);
	/* The two ends have one each. */
	for (int count = 2; count < a->limits.max_qp; count++)
		last = MUST(create(IBV_QPT_UD, &cap));
	CHECK_FAILS(create(IBV_QPT_UD, &cap), NULL, ENOMEM);
	SAID("*: on %s (*), the limit of %d queue pairs*", model->profile, a->limits.max_qp);
	CHECK_OK(ibv_destroy_qp(last));
	MUST(create(IBV_QPT_UD, &cap));
}

CASE(srqs_of_mlx5, "local+mlx5 local+mlx5+ethernet")
{
	struct ibv_srq_init_attr attr = {.attr = {.max_wr = 100, .max_sge = 1}};
	struct ibv_device_attr_ex device;

	open_model();
	MUST(ibv_create_srq(a->pd, &attr));
	CHECK_EQ(attr.attr.max_wr, 127);
	attr.attr.max_wr = 0;
	MUST(ibv_create_srq(a->pd, &attr));
	CHECK_OK(ibv_query_device_ex(a->context, NULL, &device));
	CHECK_EQ(device.tm_caps.max_num_tags, a->port.link_layer == IBV_LINK_LAYER_ETHERNET ? 0 : 127);
}

CASE(number_of_srqs, "local+mthca")
{
	struct ibv_srq_init_attr attr = {.attr = {.max_wr = 1, .max_sge = 1}};

	open_model();
	for (int count = 0; count < 960; count++)
		MUST(ibv_create_srq(a->pd, &attr));
	CHECK_FAILS(ibv_create_srq(a->pd, &attr), NULL, ENOMEM);
	SAID("*: on mthca (*), the limit of 960 shared receive queues*");
}
