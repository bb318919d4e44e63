/* Calls that the real library refuses get its own error number, and the simulated adapter's words. */
#include <arpa/inet.h>
#include <sys/resource.h>

#include "real.h"

static int modify(struct transition move) { return ibv_modify_qp(a->qp, &move.attr, move.mask); }

CASE(transitions, ALONE)
{
	listen_in();
	OPEN();
	CHECK_EQ(modify(end_transition(a, IBV_QPS_RTR)), EINVAL);
	SAID("*ibv_modify_qp on " QPN " failed with EINVAL: a QP cannot move from RESET to RTR; *", a->qpn);
	end_move(a, IBV_QPS_INIT);

	struct transition move = end_transition(a, IBV_QPS_RTR);
	move.mask &= ~IBV_QP_MIN_RNR_TIMER;
	CHECK_EQ(modify(move), EINVAL);
	SAID("*the move from INIT to RTR lacks IBV_QP_MIN_RNR_TIMER; add that to attr_mask*");
	move.mask |= IBV_QP_MIN_RNR_TIMER | IBV_QP_SQ_PSN;
	CHECK_EQ(modify(move), EINVAL);
	SAID("*the move from INIT to RTR does not take IBV_QP_SQ_PSN; *");

	end_move(a, IBV_QPS_RTR);
	move = end_transition(a, IBV_QPS_RTS);
	move.attr.max_rd_atomic = 255;
	CHECK_EQ(modify(move), EINVAL);
	SAID("*max_rd_atomic is 255, above the limit of %d; *", a->limits.max_qp_init_rd_atom);
	SAID_LINES(4);
}

CASE(addresses, ALONE)
{
	listen_in();
	OPEN();
	end_move(a, IBV_QPS_INIT);
	struct transition good = end_transition(a, IBV_QPS_RTR), move = good;

	move.attr.ah_attr.is_global = 0;
	CHECK_EQ(modify(move), EINVAL);
	SAID("*an address on Ethernet needs a global route: set is_global and the GID, and use GID index 1 (10.77.0.2, RoCE v2)");
	move = good;
	move.attr.ah_attr.grh.sgid_index = 9;
	CHECK(modify(move));
	SAID("*GID index 9 is not in use; use GID index 1 (10.77.0.2, RoCE v2)");
	move.attr.ah_attr.grh.sgid_index = 0;
	CHECK_EQ(modify(move), EINVAL);
	SAID("*GID index 0 (fe80::*) cannot reach 10.77.0.2, which is of the other IP version; *");
	CHECK_EQ(inet_pton(AF_INET6, "2001:db8::1", &move.attr.ah_attr.grh.dgid), 1);
	CHECK(modify(move));
	SAID("*ibv_modify_qp * GID 2001:db8::1 cannot be reached: it is sent from GID index 0 (fe80::*), but only a "
	     "routable RoCE v2 GID reaches another host; use GID index 1 *");
	CHECK_EQ(inet_pton(AF_INET6, "::ffff:192.0.2.1", &good.attr.ah_attr.grh.dgid), 1);
	CHECK(!ibv_create_ah(a->pd, &good.attr.ah_attr));
	SAID("*ibv_create_ah failed with *: GID 192.0.2.1 cannot be reached: *see `ip route`*");
}

CASE(limits, ALONE " local+siw")
{
	struct ibv_device_attr limits;

	listen_in();
	struct ibv_context *context = open_device(0);
	struct ibv_pd *pd = MUST(ibv_alloc_pd(context));
	struct ibv_cq *cq = MUST(ibv_create_cq(context, 1, NULL, NULL, 0));
	struct ibv_qp_init_attr attr = {.send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};

	CHECK_OK(ibv_query_device(context, &limits));
	CHECK_FAILS(ibv_create_cq(context, limits.max_cqe + 1, NULL, NULL, 0), NULL, EINVAL);
	SAID("*ibv_create_cq failed with EINVAL: cqe is %d, above the limit of %d; *", limits.max_cqe + 1, limits.max_cqe);
	MUST(ibv_create_qp(pd, &attr));
	attr.cap.max_send_sge = 99;
	CHECK_FAILS(ibv_create_qp(pd, &attr), NULL, EINVAL);
	SAID("*ibv_create_qp failed with EINVAL: max_send_sge is 99, above the limit of %d; *", limits.max_sge);
	CHECK_EQ(ibv_destroy_cq(cq), EBUSY);
	SAID("*ibv_destroy_cq failed with EBUSY: the completion queue is still in use; first destroy the QPs*");
	SAID_LINES(3);
}

CASE(registrations, ALONE " local+siw")
{
	uint8_t *memory = map_blank(MIB);

	listen_in();
	struct ibv_pd *pd = MUST(ibv_alloc_pd(open_device(0)));

	CHECK_FAILS(ibv_reg_mr(pd, memory, 8, IBV_ACCESS_REMOTE_WRITE), NULL, EINVAL);
	SAID("*ibv_reg_mr failed with EINVAL: remote write and remote atomic access need IBV_ACCESS_LOCAL_WRITE too");
	CHECK_FAILS(ibv_reg_mr(pd, (void *)4096, 8, 0), NULL, EFAULT);
	SAID("*ibv_reg_mr failed with EFAULT: 0x1000..0x1008 (8 bytes) is not all mapped; *");
	CHECK_OK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){64 * KIB, 64 * KIB}));
	MUST(ibv_reg_mr(pd, memory + 4096, 8192, 0));
	CHECK_FAILS(ibv_reg_mr(pd, memory + 4096, 64 * KIB, 0), NULL, ENOMEM);
	SAID("*ibv_reg_mr failed with ENOMEM: it would lock 65536 bytes beside the 8192 that are locked, above the "
	     "`ulimit -l` limit of 65536; *");
}

/* With no receive for the first, every request stays in its queue. */
static void fill_send_queue(bool unsignalled)
{
	for (uint32_t count = 0; count < a->cap.max_send_wr; count++)
		POST(a, SEND, 8, .unsignalled = unsignalled);
	CHECK_EQ(post(a, WORK(SEND, 8)), a->options.send_ops ? ENOSPC : ENOMEM);
}

CASE(posts, ALONE)
{
	struct request request;

	HEAR(.depth = 7);
	PREPARE(&request, a, SEND, 8);
	request.wr.sg_list = (struct ibv_sge[99]){};
	request.wr.num_sge = 99;
	CHECK_EQ(submit(a, &request), EINVAL);
	SAID("*ibv_post_send on " QPN " failed with EINVAL: *num_sge is 99, above the limit of %d; *", a->qpn, a->cap.max_send_sge);
	CHECK_EQ(post(a, WORK(SEND, 4096, .flags = IBV_SEND_INLINE)), EINVAL);
	SAID("*the inline data is 4096, above the limit of %d; *", a->cap.max_inline_data);
	fill_send_queue(false);
	SAID("*failed with ENOMEM: the send queue is full, at max_send_wr 7; *poll the CQ first");
	for (int count = 0; count < 7; count++)
		RECEIVE(a, 0, 0, 8);
	CHECK_EQ(receive(a, 0, 0, 8), ENOMEM);
	SAID("*ibv_post_recv on " QPN " failed with ENOMEM: the receive queue is full, at 7 requests; *", a->qpn);
	SAID_LINES(4);
}

CASE(a_queue_of_unsignalled_requests, ALONE)
{
	HEAR(.depth = 7, EXTENDED);
	fill_send_queue(true);
	SAID("*ibv_wr_complete on * the send queue is full of unsignalled requests, at max_send_wr 7; *");
}
