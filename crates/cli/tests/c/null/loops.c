/* `loops KIND COUNT` posts that many requests to the null adapter, and polls each one's completion. */
#include <infiniband/verbs.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv)
{
	struct ibv_context *context = ibv_open_device(*ibv_get_device_list(NULL));
	struct ibv_cq_ex *cq = ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){.cqe = 64});
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = ibv_cq_ex_to_cq(cq),
		.recv_cq = ibv_cq_ex_to_cq(cq),
		.cap = {64, 64, 1, 1, 0},
		.qp_type = IBV_QPT_RC,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = ibv_alloc_pd(context),
		.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE,
	};
	struct ibv_qp *qp = ibv_create_qp_ex(context, &attr);
	struct ibv_qp_ex *builder = ibv_qp_to_qp_ex(qp);
	struct ibv_sge sge = {.length = 8};
	struct ibv_send_wr send = {.sg_list = &sge, .num_sge = 1, .send_flags = IBV_SEND_SIGNALED}, *bad_send;
	struct ibv_recv_wr receive = {.sg_list = &sge, .num_sge = 1}, *bad_receive;
	struct ibv_wc wc;

	if (argc != 3)
		return 2;
	int sends = !strcmp(argv[1], "send"), builds = !strcmp(argv[1], "extended");

	for (uint64_t id = 0, count = atol(argv[2]); id < count; id++) {
		send.wr_id = receive.wr_id = builder->wr_id = id;
		if (builds) {
			builder->wr_flags = IBV_SEND_SIGNALED;
			ibv_wr_start(builder);
			ibv_wr_rdma_write(builder, 0, 0);
			ibv_wr_set_sge(builder, 0, 0, 8);
			if (ibv_wr_complete(builder) || ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}) || cq->wr_id != id)
				return 1;
			ibv_end_poll(cq);
		} else if ((sends ? ibv_post_send(qp, &send, &bad_send) : ibv_post_recv(qp, &receive, &bad_receive)) ||
			   ibv_poll_cq(qp->send_cq, 1, &wc) != 1 || wc.wr_id != id) {
			return 1;
		}
	}
	return 0;
}
