/* Refused calls. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "said.h"

static int modify(struct transition move)
{
	return ibv_modify_qp(a->qp, &move.attr, move.mask);
}

CASE(transitions, ALONE)
{
	listen_in();
	OPEN();
	CHECK_EQ(modify(end_transition(a, IBV_QPS_RTS)), EINVAL);
	SAID("softverbs: explain\\[%d\\]: ibv_modify_qp on " QPN " failed with EINVAL: *from RESET to RTS; *",
	     getpid(), a->qpn);

	end_move(a, IBV_QPS_INIT);
	struct transition move = end_transition(a, IBV_QPS_RTR);

	CHECK_EQ(modify((struct transition){move.attr, move.mask & ~IBV_QP_STATE}), EINVAL);
	SAID("*from INIT to RTR lacks IBV_QP_STATE; add*");
	for (int i = 0; i < 100; i++)
		CHECK_EQ(modify((struct transition){move.attr, move.mask & ~IBV_QP_RQ_PSN & ~IBV_QP_AV}), EINVAL);
	SAID("*from INIT to RTR lacks IBV_QP_AV | IBV_QP_RQ_PSN; add*");
	CHECK_EQ(modify((struct transition){move.attr, move.mask & ~IBV_QP_MIN_RNR_TIMER}), EINVAL);
	SAID("*lacks IBV_QP_MIN_RNR_TIMER;*");
	CHECK_EQ(modify((struct transition){move.attr, move.mask | IBV_QP_SQ_PSN}), EINVAL);
	SAID("*does not take IBV_QP_SQ_PSN;*");
	move.attr.ah_attr.port_num = 0;
	CHECK_EQ(modify(move), EINVAL);
	SAID("*port 0 does not exist*");
	move.attr.path_mtu = 4096;
	CHECK_EQ(modify(move), EINVAL);
	SAID("*path_mtu takes one of IBV_MTU_256*");
	SAID_LINES(7);
}

CASE(ethernet_needs_a_grh, "local+ethernet")
{
	listen_in();
	OPEN();
	CHECK_FAILS(ibv_create_ah(a->pd, &(struct ibv_ah_attr){.port_num = PORT}), NULL, EINVAL);
	SAID("*ibv_create_ah failed with EINVAL: *set is_global*");
}

CASE(registration, ALONE)
{
	HEAR();
	uint8_t *page = map_blank(4 * KIB);

	CHECK_FAILS(ibv_reg_mr(a->pd, page, 100, IBV_ACCESS_REMOTE_WRITE), NULL, EINVAL);
	SAID("*ibv_reg_mr failed with EINVAL: *need IBV_ACCESS_LOCAL_WRITE*");
	CHECK_OK(mprotect(page, 4 * KIB, PROT_READ));
	CHECK_FAILS(ibv_reg_mr(a->pd, page, 100, FULL_ACCESS), NULL, EFAULT);
	SAID("*EFAULT: %p..%p (100 bytes) is not all writable*", page, page + 100);
	CHECK_FAILS(ibv_reg_mr(a->pd, (void *)64, 100, 0), NULL, EFAULT);
	SAID("*EFAULT: 0x40..0xa4 (100 bytes) is not all mapped*");
}

CASE(objects_in_use, ALONE)
{
	HEAR(.channel = true, .srq = true);
	CHECK_EQ(ibv_dealloc_pd(a->pd), EBUSY);
	SAID("*ibv_dealloc_pd failed with EBUSY: *first destroy its QPs*");
	CHECK_EQ(ibv_destroy_cq(a->cq), EBUSY);
	SAID("*ibv_destroy_cq failed with EBUSY: *first destroy the QPs*");
	CHECK_EQ(ibv_destroy_srq(a->srq), EBUSY);
	SAID("*ibv_destroy_srq failed with EBUSY: *first destroy the QPs*");
	CHECK_EQ(ibv_destroy_comp_channel(a->channel), EBUSY);
	SAID("*ibv_destroy_comp_channel failed with EBUSY: *first destroy the CQs*");
}

static void tear_down_sloppily(void)
{
	struct end end = {0};

	end_open(&end, OPTIONS());
	end_deregister(&end);
	CHECK_EQ(ibv_dealloc_pd(end.pd), EBUSY);
}

CASE(a_sloppy_teardown_is_explained_only_if_the_program_goes_on, ALONE)
{
	listen_in();
	CHECK_OK(wait_status(spawn(tear_down_sloppily)));
	tear_down_sloppily();
	SAID_LINES(0);
	open_device(0);
	SAID("*ibv_dealloc_pd failed with EBUSY*");
}

CASE(limits, ALONE)
{
	HEAR();
	struct ibv_qp_init_attr init = {.send_cq = a->cq, .qp_type = IBV_QPT_RC, .cap.max_send_wr = 1000000};

	CHECK_FAILS(ibv_create_qp(a->pd, &init), NULL, EINVAL);
	SAID("*ibv_create_qp failed with EINVAL: recv_cq is null");
	init.recv_cq = a->cq;
	CHECK_FAILS(ibv_create_qp(a->pd, &init), NULL, EINVAL);
	SAID("*max_send_wr is 1000000, above the limit of %d;*", a->limits.max_qp_wr);
}

CASE(posting, ALONE)
{
	listen_in();
	OPEN(.type = IBV_QPT_UC, .depth = 2);
	CHECK_EQ(receive(a, 1, 0, 8), EINVAL);
	SAID("*ibv_post_recv on " QPN " failed with EINVAL: the QP is in the RESET state;*", a->qpn);
	end_raise(a, IBV_QPS_RTR);
	CHECK_EQ(post(a, WORK(SEND, 8)), EINVAL);
	SAID("*ibv_post_send on " QPN " *RTR state; move it to RTS*", a->qpn);
	end_move(a, IBV_QPS_RTS);
	CHECK_EQ(post(a, WORK(READ, 8)), EINVAL);
	SAID("*type UC cannot do IBV_WR_RDMA_READ");
	CHECK_EQ(post(a, WORK(SEND, 500, .flags = IBV_SEND_INLINE)), ENOMEM);
	SAID("*inline data is 500, above the limit of %d; raise max_inline_data*", a->cap.max_inline_data);
	RECEIVE(a, 1, 0, 8);
	RECEIVE(a, 2, 0, 8);
	CHECK_EQ(receive(a, 3, 0, 8), ENOMEM);
	SAID("*the receive queue is full, at 2 requests;*");
}

CASE(too_many_sges, ALONE)
{
	struct ibv_sge list[MAX_SGE + 1] = {0};
	struct request request;

	HEAR();
	CHECK_EQ(receive_list(a, 1, list, COUNT(list)), EINVAL);
	SAID("*num_sge is 5, above the limit of 4; raise max_recv_sge*");
	PREPARE(&request, a, SEND, 8);
	request.wr.sg_list = list;
	request.wr.num_sge = COUNT(list);
	CHECK_EQ(submit(a, &request), ENOMEM);
	SAID("*num_sge is 5, above the limit of 4; raise max_send_sge*");
}

CASE(a_full_srq, ALONE)
{
	HEAR(.srq = true, .depth = 2);
	RECEIVE(a, 1, 0, 8);
	RECEIVE(a, 2, 0, 8);
	CHECK_EQ(receive(a, 3, 0, 8), ENOMEM);
	SAID("*ibv_post_srq_recv failed with ENOMEM: the receive queue is full, at 2 requests;*");
}

CASE(ranges_and_handles, ALONE)
{
	HEAR();
	struct ibv_dm *dm = MUST(ibv_alloc_dm(a->context, &(struct ibv_alloc_dm_attr){.length = 64}));
	struct ibv_mr *on_demand = MUST(ibv_reg_mr(a->pd, a->buffer, 8, IBV_ACCESS_ON_DEMAND));
	struct ibv_sge too_long = slice(on_demand, 0, 9);

	CHECK_EQ(ibv_memcpy_to_dm(dm, 64, a->buffer, 4), EFAULT);
	SAID("*ibv_memcpy_to_dm failed with EFAULT: the range exceeds the device memory");
	MUST(ibv_reg_dm_mr(a->pd, dm, 0, 64, IBV_ACCESS_ZERO_BASED));
	CHECK_EQ(ibv_free_dm(dm), EBUSY);
	SAID("*ibv_free_dm failed with EBUSY: *first deregister the regions*");
	CHECK_EQ(ibv_advise_mr(a->pd, IBV_ADVISE_MR_ADVICE_PREFETCH, 0, &too_long, 1), EFAULT);
	SAID("*ibv_advise_mr failed with EFAULT: the range exceeds its region");
	CHECK_FAILS(ibv_import_pd(a->context, 999), NULL, ENOENT);
	SAID("*ibv_import_pd failed with ENOENT: the context has no object with that handle");
}

static void post_to_an_inherited_qp(void)
{
	CHECK_EQ(post(a, WORK(WRITE, 8)), EIO);
}

CASE(an_object_of_the_parent, ALONE)
{
	HEAR();
	CHECK_OK(wait_status(spawn(post_to_an_inherited_qp)));
	SAID("*ibv_post_send *failed with EIO: *the process that forked this one; open the device again");
}

CASE(a_full_send_queue, ALONE)
{
	HEAR(.depth = 4);
	for (int i = 0; i < 4; i++) {
		POST(a, WRITE, 8, .unsignalled = true);
		POST(b, WRITE, 8, .unsignalled = i != 2);
	}
	CHECK_EQ(post(a, WORK(WRITE, 8)), ENOMEM);
	SAID("*" QPN " failed with ENOMEM: *full of unsignalled requests, at max_send_wr 4;*IBV_SEND_SIGNALED*",
	     a->qpn);
	CHECK_EQ(post(b, WORK(WRITE, 8)), ENOMEM);
	SAID("*" QPN " failed with ENOMEM: the send queue is full, at max_send_wr 4;*poll the CQ*", b->qpn);
}

static struct ibv_qp *create_with_inline(struct end *end, uint32_t bytes)
{
	struct ibv_qp_init_attr init = {
		.send_cq = end->cq, .recv_cq = end->cq, .qp_type = IBV_QPT_RC, .cap.max_inline_data = bytes};

	return ibv_create_qp(end->pd, &init);
}

static void probe(struct end *end)
{
	union ibv_gid gid;
	struct ibv_port_attr port;
	struct ibv_qp_init_attr raw = {.send_cq = end->cq, .recv_cq = end->cq, .qp_type = IBV_QPT_DRIVER};

	end_open(end, OPTIONS());
	CHECK(ibv_query_gid(end->context, PORT, 9999, &gid));
	CHECK(ibv_query_port(end->context, 2, &port));
	CHECK_FAILS(ibv_create_qp(end->pd, &raw), NULL, EOPNOTSUPP);
	CHECK_FAILS(ibv_reg_dmabuf_mr(end->pd, 0, 8, 0, -1, 0), NULL, EOPNOTSUPP);
	CHECK_FAILS(create_with_inline(end, MIB), NULL, EINVAL);
}

static void probe_and_succeed(void)
{
	probe(&(struct end){0});
}

static void probe_and_fail_later(void)
{
	struct end end = {0};

	probe(&end);
	MUST(create_with_inline(&end, 64));
	exit(3);
}

static void give_up_at_the_probe(void)
{
	struct end end = {0};

	probe(&end);
	end_close(&end);
	exit(3);
}

CASE(a_probe_is_explained_only_if_the_program_gives_up, ALONE)
{
	listen_in();
	CHECK_OK(wait_status(spawn(probe_and_succeed)));
	CHECK(wait_status(spawn(probe_and_fail_later)));
	SAID_LINES(0);
	CHECK(wait_status(spawn(give_up_at_the_probe)));
	SAID("*before this exit with status 3, ibv_create_qp failed *max_inline_data is 1048576, above*");
	SAID_LINES(1);
}

CASE(quiet_is_quiet, ALONE)
{
	CHECK_OK(setenv("SOFTVERBS_QUIET", "1", true));
	HEAR();
	CHECK_EQ(ibv_dealloc_pd(a->pd), EBUSY);
	b->window.rkey = 0;
	PERFORM(a, REM_ACCESS_ERR, WRITE, 8);
	SAID_LINES(0);
}

/* The next descriptor that anybody opens gets its number. */
CASE(a_closed_standard_error_is_not_written_to, ALONE)
{
	listen_in();
	CHECK_OK(close(STDERR_FILENO));
	int file = memfd_create("in its place", MFD_CLOEXEC);

	CHECK_EQ(file, STDERR_FILENO);
	CONNECT();
	CHECK_EQ(ibv_dealloc_pd(a->pd), EBUSY);
	CHECK_EQ(lseek(file, 0, SEEK_END), 0);
}

CASE(a_standard_error_that_nobody_reads_ends_no_program, ALONE)
{
	int ends[2];

	HEAR();
	CHECK_OK(pipe(ends));
	CHECK_OK(close(ends[0]));
	CHECK_EQ(dup2(ends[1], STDERR_FILENO), STDERR_FILENO);
	CHECK_EQ(ibv_dealloc_pd(a->pd), EBUSY);
}
