/* For scripts/check-manylinux: makes an RDMA write, and the calls of the C library that softverbs
 * stands in front of. It uses nothing that glibc 2.17 lacks. */

#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

enum { SIZE = 1 << 20, ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE };

static void connect_to_itself(struct ibv_qp *qp)
{
	struct ibv_port_attr port;
	assert(!ibv_query_port(qp->context, 1, &port));
	struct ibv_qp_attr attr = {
		.port_num = 1,
		.qp_access_flags = ACCESS,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = qp->qp_num,
		.ah_attr = { .dlid = port.lid, .port_num = 1 },
	};
	attr.qp_state = IBV_QPS_INIT;
	assert(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	assert(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
			      IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	assert(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
			      IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));
}

int main(void)
{
	struct stat node;
	assert(!stat("/dev/infiniband/uverbs0", &node) && S_ISCHR(node.st_mode));
	assert(fopen("/sys/class/infiniband/soft0/node_guid", "r"));
	assert(dlsym(dlopen("libibverbs.so.1", RTLD_NOW), "ibv_alloc_pd"));
	assert(dlsym(RTLD_NEXT, "puts") && dlopen("libibmad.so.5", RTLD_NOW));

	struct ibv_context *context = ibv_open_device(ibv_get_device_list(NULL)[0]);
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_cq *cq = ibv_create_cq(context, 1, NULL, NULL, 0);
	struct ibv_qp_init_attr kind = {
		.send_cq = cq, .recv_cq = cq, .cap = { 1, 1, 1, 1 }, .qp_type = IBV_QPT_RC, .sq_sig_all = 1,
	};
	struct ibv_qp *qp = ibv_create_qp(pd, &kind);
	connect_to_itself(qp);

	char *from = mmap(NULL, 2 * SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char *to = from + SIZE;
	memset(from, 'x', SIZE);
	struct ibv_mr *mr = ibv_reg_mr(pd, from, 2 * SIZE, ACCESS);
	/* A region keeps its pages, which softverbs can arrange only if it sees this call. */
	assert(mr && !munmap(from, SIZE));

	struct ibv_sge buffer = { (uintptr_t)from, SIZE, mr->lkey };
	struct ibv_send_wr *bad, write = {
		.sg_list = &buffer, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE, .wr.rdma = { (uintptr_t)to, mr->rkey },
	};
	struct ibv_wc done;
	assert(!ibv_post_send(qp, &write, &bad));
	while (!ibv_poll_cq(cq, 1, &done))
		;
	assert(done.status == IBV_WC_SUCCESS && to[0] == 'x' && !memcmp(to, to + 1, SIZE - 1));
	return puts(gnu_get_libc_version()) < 0;
}
