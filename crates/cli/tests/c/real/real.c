#include "real.h"

#undef post
#undef expect

int post_either(const struct end *end, struct work work)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(end->qp);
	struct request request;

	if (!qp)
		return post(end, work);
	prepare(&request, end, work);
	ibv_wr_start(qp);
	qp->wr_id = work.id;
	qp->wr_flags = request.wr.send_flags & ~IBV_SEND_INLINE;
	if (work.opcode == SEND)
		ibv_wr_send(qp);
	else
		(work.opcode == READ ? ibv_wr_rdma_read : ibv_wr_rdma_write)(qp, request.wr.wr.rdma.rkey,
									      request.wr.wr.rdma.remote_addr);
	if (work.flags & IBV_SEND_INLINE)
		ibv_wr_set_inline_data(qp, (void *)request.sge->addr, work.length);
	else
		ibv_wr_set_sge(qp, request.sge->lkey, request.sge->addr, work.length);
	return ibv_wr_complete(qp);
}

struct ibv_wc expect_either(const char *where, const struct end *end, uint64_t id, enum ibv_wc_status status)
{
	struct ibv_cq_ex *cq = end->cq_ex;

	if (!cq)
		return expect(where, end, id, status);
	WAIT_AT(where, !ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}));
	struct ibv_wc wc = {.wr_id = cq->wr_id, .status = cq->status, .opcode = ibv_wc_read_opcode(cq)};

	CHECK_EQ(ibv_wc_read_qp_num(cq), end->qpn);
	ibv_end_poll(cq);
	if (wc.wr_id != id || wc.status != status)
		fail(where, "request %ju completed with \"%s\"", (uintmax_t)wc.wr_id, ibv_wc_status_str(wc.status));
	return wc;
}
