/* Calls on objects that are gone, or whose handle is wrong. These are refused by default. */
#include <rdma/rdma_cma.h>

#include "said.h"

CASE(second_destruction, ALONE NATIVE)
{
	HEAR(.type = IBV_QPT_UD, .srq = true, .channel = true);
	struct end old = *a;
	end_close(a);
	CHECK_EQ(ibv_dereg_mr(old.mr), ENOENT);
	SAID("*ibv_dereg_mr failed with ENOENT: the region has been destroyed already*");
	CHECK_EQ(ibv_destroy_qp(old.qp), ENOENT);
	CHECK_EQ(ibv_destroy_ah(old.ah), ENOENT);
	CHECK_EQ(ibv_destroy_srq(old.srq), ENOENT);
	CHECK_EQ(ibv_destroy_cq(old.cq), ENOENT);
	CHECK_EQ(ibv_destroy_comp_channel(old.channel), ENOENT);
	CHECK_EQ(ibv_dealloc_pd(old.pd), ENOENT);
	CHECK_FAILS(ibv_close_device(old.context), -1, ENOENT);
	SAID_LINES(8);
}

CASE(use_after_destruction, ALONE NATIVE)
{
	struct ibv_wc wc;
	struct ibv_cq *cq;
	struct ibv_port_attr port;
	void *context;

	HEAR(.type = IBV_QPT_UD, .channel = true);
	CHECK_OK(ibv_destroy_ah(b->ah));
	CHECK_EQ(post(b, WORK(SEND, 8)), EINVAL);
	SAID("*ibv_post_send failed *the address handle has been destroyed already*");

	struct end old = *a;
	struct ibv_qp_init_attr init = {.send_cq = old.cq, .recv_cq = b->cq, .qp_type = IBV_QPT_RC};
	end_close(a);
	CHECK_EQ(post(&old, WORK(SEND, 8)), EINVAL);
	SAID("*ibv_post_send failed *the QP has been destroyed already*");
	CHECK_EQ(receive(&old, 1, 0, 8), EINVAL);
	CHECK_EQ(ibv_modify_qp(old.qp, &(struct ibv_qp_attr){0}, IBV_QP_STATE), EINVAL);
	CHECK_THAT(ibv_poll_cq(old.cq, 1, &wc), <, 0);
	SAID("*ibv_poll_cq failed with EINVAL: the CQ has been destroyed already*");
	CHECK_EQ(ibv_req_notify_cq(old.cq, 0), EINVAL);
	CHECK_FAILS(ibv_get_cq_event(old.channel, &cq, &context), -1, EINVAL);
	CHECK_FAILS(ibv_reg_mr(old.pd, b->buffer, 8, 0), NULL, EINVAL);
	CHECK_FAILS(ibv_alloc_pd(old.context), NULL, EINVAL);
	CHECK_EQ(ibv_query_port(old.context, PORT, &port), EINVAL);
	CHECK_FAILS(ibv_create_cq(b->context, 1, NULL, old.channel, 0), NULL, EINVAL);
	CHECK_FAILS(ibv_create_qp(b->pd, &init), NULL, EINVAL);
	SAID("*ibv_create_qp failed with EINVAL: the CQ has been destroyed already*");
}

CASE(overwritten_handle, ALONE)
{
	HEAR();
	uint32_t *handles[] = {&a->qp->handle, &a->cq->handle, &a->mr->handle, &a->pd->handle};
	struct ibv_qp_init_attr init = {.send_cq = a->cq, .recv_cq = a->cq, .qp_type = IBV_QPT_RC};

	for (size_t i = 0; i < COUNT(handles); i++)
		*handles[i] ^= 0xdead0000;
	CHECK_EQ(ibv_destroy_qp(a->qp), ENOENT);
	SAID("*ibv_destroy_qp failed with ENOENT: the handle field of the QP has been overwritten*");
	CHECK_EQ(ibv_modify_qp(a->qp, &(struct ibv_qp_attr){0}, IBV_QP_STATE), EINVAL);
	CHECK_EQ(ibv_dereg_mr(a->mr), ENOENT);
	CHECK_FAILS(ibv_reg_mr(a->pd, a->buffer, 8, 0), NULL, EINVAL);
	/* The data path does not go through the kernel. */
	PERFORM(a, SUCCESS, WRITE, 8);
	a->pd->handle ^= 0xdead0000;
	CHECK_FAILS(ibv_create_qp(a->pd, &init), NULL, EINVAL);
	for (size_t i = 0; i < COUNT(handles) - 1; i++)
		*handles[i] ^= 0xdead0000;
	pair_close();
}

CASE(second_destruction_of_id, ALONE NATIVE)
{
	struct rdma_event_channel *channel = MUST(rdma_create_event_channel());
	struct rdma_cm_id *id;

	listen_in();
	CHECK_OK(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	CHECK_OK(rdma_destroy_id(id));
	CHECK_FAILS(rdma_destroy_id(id), -1, EINVAL);
	CHECK_FAILS(rdma_listen(id, 1), -1, EINVAL);
	SAID("*rdma_listen failed with EINVAL: the id has been destroyed already*");
	rdma_destroy_event_channel(channel);
	rdma_destroy_event_channel(channel);
	SAID("*rdma_destroy_event_channel failed *destroyed already*");
}
