/* Gives up registered memory by `munmap` or by `free`, and says whether its region has kept it. */
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { SIZE = 16 << 20, OLD = 1, NEW = 2, ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ };

static char *allocate(int maps, void *at)
{
	int flags = MAP_PRIVATE | MAP_ANONYMOUS | (at ? MAP_FIXED : 0);

	return maps ? mmap(at, SIZE, PROT_READ | PROT_WRITE, flags, -1, 0) : malloc(SIZE);
}

/* Connects the QP to itself. */
static int connect_qp(struct ibv_qp *qp)
{
	struct ibv_port_attr port;
	int failed = ibv_query_port(qp->context, 1, &port);
	struct ibv_qp_attr attr = {
		.port_num = 1, .qp_access_flags = IBV_ACCESS_REMOTE_READ, .path_mtu = IBV_MTU_1024,
		.dest_qp_num = qp->qp_num, .ah_attr = {.dlid = port.lid, .port_num = 1},
		.max_dest_rd_atomic = 1, .max_rd_atomic = 1, .timeout = 18};
	const int masks[] = {
		IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY};

	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		failed |= ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[attr.qp_state - IBV_QPS_INIT]);
	return failed;
}

int main(int argc, char **argv)
{
	static char byte;
	int maps = argc > 1 && !strcmp(argv[1], "mmap");
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = ibv_open_device(devices[0]);
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_cq *cq = ibv_create_cq(context, 1, NULL, NULL, 0);
	struct ibv_qp *qp = ibv_create_qp(pd, &(struct ibv_qp_init_attr){
		.send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1});
	char *volatile memory = memset(allocate(maps, NULL), OLD, SIZE);
	struct ibv_mr *local = ibv_reg_mr(pd, &byte, 1, ACCESS), *stale = ibv_reg_mr(pd, memory, SIZE, ACCESS);
	struct ibv_sge sge = {(uintptr_t)&byte, 1, local->lkey};
	struct ibv_send_wr *bad, read = {
		.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_RDMA_READ,
		.wr.rdma = {(uintptr_t)memory + SIZE / 2, stale->rkey}};
	struct ibv_wc wc;

	maps ? (void)munmap(memory, SIZE) : free(memory);
	memory = memset(allocate(maps, memory), NEW, SIZE);
	if (connect_qp(qp) || ibv_post_send(qp, &read, &bad))
		return 1;
	while (!ibv_poll_cq(cq, 1, &wc))
		;
	puts(wc.status ? ibv_wc_status_str(wc.status) : byte == OLD ? "kept" : "replaced");
	ibv_free_device_list(devices);
	return ibv_dereg_mr(stale) || ibv_dereg_mr(local) || ibv_destroy_qp(qp) || ibv_destroy_cq(cq) ||
	       ibv_dealloc_pd(pd) || ibv_close_device(context);
}
