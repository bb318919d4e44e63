/* The limits that the device states: all of each can be had, and no more. */
#include "said.h"

static void check_qp_refused(struct ibv_qp_cap cap)
{
	struct ibv_qp_init_attr attr = {.send_cq = a->cq, .recv_cq = a->cq, .cap = cap, .qp_type = IBV_QPT_RC};

	CHECK_FAILS(ibv_create_qp(a->pd, &attr), NULL, EINVAL);
}

CASE(too_much_inline_data_is_refused, ALONE)
{
	OPEN();
	check_qp_refused((struct ibv_qp_cap){1, 1, 1, 1, MIB});
	check_qp_refused((struct ibv_qp_cap){1, 1, 1, 1, UINT32_MAX});
}

CASE(sizes_above_the_limits_are_refused, ALONE)
{
	OPEN();
	uint32_t depth = a->limits.max_qp_wr + 1, sges = a->limits.max_sge + 1;
	struct ibv_srq_init_attr srq = {.attr = {.max_wr = a->limits.max_srq_wr + 1, .max_sge = 1}};

	check_qp_refused((struct ibv_qp_cap){depth, 1, 1, 1, 0});
	check_qp_refused((struct ibv_qp_cap){1, depth, 1, 1, 0});
	check_qp_refused((struct ibv_qp_cap){1, 1, sges, 1, 0});
	check_qp_refused((struct ibv_qp_cap){1, 1, 1, sges, 0});
	CHECK_FAILS(ibv_create_srq(a->pd, &srq), NULL, EINVAL);
	srq.attr = (struct ibv_srq_attr){.max_wr = 1, .max_sge = a->limits.max_srq_sge + 1};
	CHECK_FAILS(ibv_create_srq(a->pd, &srq), NULL, EINVAL);
	CHECK_EQ(ibv_resize_cq(a->cq, a->limits.max_cqe + 1), EINVAL);
	CHECK_FAILS(ibv_create_cq(a->context, a->limits.max_cqe + 1, NULL, NULL, 0), NULL, EINVAL);
	CHECK_FAILS(ibv_create_cq(a->context, -1, NULL, NULL, 0), NULL, EINVAL);
	CHECK_FAILS(ibv_create_cq(a->context, 1, NULL, NULL, a->context->num_comp_vectors), NULL, EINVAL);
}

CASE(sizes_at_the_limits_are_granted, ALONE)
{
	OPEN();
	uint32_t depth = a->limits.max_qp_wr, sges = a->limits.max_sge;
	struct ibv_cq *cq = MUST(ibv_create_cq(a->context, a->limits.max_cqe, NULL, NULL, 0));
	struct ibv_qp_init_attr attr = {
		.send_cq = cq, .recv_cq = cq, .cap = {depth, depth, sges, sges, 0}, .qp_type = IBV_QPT_RC};
	struct ibv_srq_init_attr srq = {.attr = {a->limits.max_srq_wr, a->limits.max_srq_sge, 0}};

	CHECK_OK(ibv_destroy_srq(MUST(ibv_create_srq(a->pd, &srq))));
	CHECK_THAT(cq->cqe, >=, a->limits.max_cqe);
	CHECK_OK(ibv_destroy_qp(MUST(ibv_create_qp(a->pd, &attr))));
	CHECK_OK(ibv_destroy_cq(cq));
}

static struct ibv_srq *matching_srq(uint32_t tags, uint32_t operations)
{
	struct ibv_srq_init_attr_ex attr = {
		.attr = {.max_wr = 1, .max_sge = 1},
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_CQ | IBV_SRQ_INIT_ATTR_TM,
		.srq_type = IBV_SRQT_TM,
		.pd = a->pd,
		.cq = a->cq,
		.tm_cap = {tags, operations},
	};

	return ibv_create_srq_ex(a->context, &attr);
}

CASE(tag_lists, ALONE)
{
	struct ibv_device_attr_ex attr;

	OPEN();
	CHECK_OK(ibv_query_device_ex(a->context, NULL, &attr));
	MUST(matching_srq(attr.tm_caps.max_num_tags, attr.tm_caps.max_ops));
	CHECK_FAILS(matching_srq(attr.tm_caps.max_num_tags + 1, 1), NULL, EINVAL);
	CHECK_FAILS(matching_srq(1, attr.tm_caps.max_ops + 1), NULL, EINVAL);
}

/* The two ends hold `held` of them already. One that is destroyed makes room for another. */
#define EXHAUST(limit, held, create, destroy)                                                     \
	do {                                                                                      \
		__typeof__(create) last = NULL;                                                   \
		for (int i = held; i < a->limits.limit; i++)                                      \
			last = MUST(create);                                                      \
		CHECK_FAILS(create, NULL, ENOMEM);                                                \
		SAID("*failed with ENOMEM: the limit of %d * is reached;*", a->limits.limit);     \
		CHECK_OK(destroy(last));                                                          \
		MUST(create);                                                                     \
	} while (0)

CASE(count_of_pds, ALONE NATIVE)
{
	HEAR();
	EXHAUST(max_pd, 2, ibv_alloc_pd(a->context), ibv_dealloc_pd);
}

CASE(count_of_regions, ALONE NATIVE)
{
	HEAR();
	EXHAUST(max_mr, 2, ibv_reg_mr(a->pd, a->buffer, 1, 0), ibv_dereg_mr);
}

CASE(count_of_windows, ALONE NATIVE)
{
	HEAR();
	EXHAUST(max_mw, 2, ibv_alloc_mw(a->pd, IBV_MW_TYPE_1), ibv_dealloc_mw);
}

CASE(count_of_cqs, ALONE NATIVE)
{
	HEAR();
	EXHAUST(max_cq, 2, ibv_create_cq(a->context, 1, NULL, NULL, 0), ibv_destroy_cq);
}

CASE(count_of_qps, ALONE NATIVE)
{
	HEAR();
	struct ibv_qp_init_attr attr = {.send_cq = a->cq, .recv_cq = a->cq, .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};

	EXHAUST(max_qp, 2, ibv_create_qp(a->pd, &attr), ibv_destroy_qp);
}

CASE(count_of_srqs, ALONE NATIVE)
{
	struct ibv_srq_init_attr attr = {.attr = {.max_wr = 1, .max_sge = 1}};

	HEAR();
	EXHAUST(max_srq, 0, ibv_create_srq(a->pd, &attr), ibv_destroy_srq);
}

CASE(count_of_address_handles, ALONE NATIVE)
{
	HEAR();
	struct ibv_ah_attr path = end_transition(a, IBV_QPS_RTR).attr.ah_attr;

	EXHAUST(max_ah, 0, ibv_create_ah(a->pd, &path), ibv_destroy_ah);
}

static int attach(int group)
{
	union ibv_gid gid = {.raw = {0xff, 0x12, [14] = group >> 8, group}};

	return ibv_attach_mcast(a->qp, &gid, 0xc001);
}

CASE(count_of_multicast_attachments, ALONE NATIVE)
{
	HEAR(.type = IBV_QPT_UD);
	CHECK_EQ(a->limits.max_mcast_grp, a->limits.max_total_mcast_qp_attach);
	CHECK_EQ(a->limits.max_mcast_qp_attach, a->limits.max_total_mcast_qp_attach);
	for (int group = 0; group < a->limits.max_mcast_grp; group++)
		CHECK_OK(attach(group));
	CHECK_EQ(attach(a->limits.max_mcast_grp), ENOMEM);
	SAID("*ENOMEM: the limit of %d multicast attachments*", a->limits.max_mcast_grp);
	CHECK_EQ(ibv_destroy_qp(a->qp), EBUSY);
	SAID("*ibv_destroy_qp failed with EBUSY: *first detach it from its multicast groups");
}
