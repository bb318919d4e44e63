/*
 * Calls from a thread whose cancellation is pending. Each runs in a thread of its own, since some
 * work is done only in a thread's first call.
 */
#include <fcntl.h>
#include <pthread.h>

#include "work.h"

static void (*action)(void);
static bool has_returned;

static void *act(__attribute__((unused)) void *argument)
{
	CHECK_OK(pthread_cancel(pthread_self()));
	action();
	has_returned = true;
	pthread_testcancel();
	return NULL;
}

/* Checks that the action runs to its end, and that the cancellation is still pending then. */
static void with_pending(const char *where, void (*function)(void))
{
	pthread_t thread;
	void *result;

	action = function;
	has_returned = false;
	CHECK_OK(pthread_create(&thread, NULL, act, NULL));
	CHECK_OK(pthread_join(thread, &result));
	if (!has_returned)
		fail(where, "the thread was cancelled inside a call");
	CHECK(result == PTHREAD_CANCELED);
}

#define WITH_PENDING(function) with_pending(HERE, function)

/* The library's own wait sleeps, and so is a cancellation point. */
static enum ibv_wc_status spin_for_completion(const struct end *end)
{
	struct ibv_wc wc;

	for (double deadline = now() + PATIENCE_SECONDS; !ibv_poll_cq(end->cq, 1, &wc);)
		CHECK(now() < deadline);
	return wc.status;
}

static void use_memory(void)
{
	struct ibv_pd *pd = MUST(ibv_alloc_pd(a->context));
	struct ibv_mr *mr = MUST(ibv_reg_mr(pd, a->buffer, a->size, FULL_ACCESS));

	CHECK_OK(ibv_dealloc_mw(MUST(ibv_alloc_mw(pd, IBV_MW_TYPE_1))));
	CHECK_OK(ibv_dereg_mr(mr));
	CHECK_OK(ibv_dealloc_pd(pd));
}

static void use_queues(void)
{
	struct ibv_srq_init_attr init = {.attr = {.max_wr = 1, .max_sge = 1}};
	struct ibv_srq *srq = MUST(ibv_create_srq(a->pd, &init));
	struct ibv_cq *cq = MUST(ibv_create_cq(a->context, 1, NULL, a->channel, 0));

	CHECK_OK(ibv_resize_cq(cq, 100));
	CHECK_OK(ibv_req_notify_cq(cq, 0));
	CHECK_OK(ibv_modify_srq(srq, &(struct ibv_srq_attr){.max_wr = 100}, IBV_SRQ_MAX_WR));
	CHECK_OK(ibv_destroy_srq(srq));
	CHECK_OK(ibv_destroy_cq(cq));
}

static void use_xrc(void)
{
	struct ibv_xrcd_init_attr domain = {IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT};
	struct ibv_qp_init_attr_ex target = {
		.qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = ibv_open_xrcd(a->context, &domain)};

	if (!target.xrcd)
		return;
	CHECK_OK(ibv_destroy_qp(MUST(ibv_create_qp_ex(a->context, &target))));
	CHECK_OK(ibv_close_xrcd(target.xrcd));
}

static void query(void)
{
	__be16 pkey;

	CHECK_OK(ibv_query_device(a->context, &a->limits));
	CHECK_OK(ibv_query_port(a->context, PORT, &a->port));
	ibv_query_pkey(a->context, PORT, 0, &pkey);
	end_state(a);
}

static void replace_qp(void)
{
	end_destroy_qp(a);
	end_create_qp(a);
	end_raise(a, IBV_QPS_RTS);
}

static void transfer_data(void)
{
	enum ibv_wr_opcode opcodes[] = {SEND, WRITE, READ};

	for (size_t i = 0; i < COUNT(opcodes); i++) {
		POST(a, opcodes[i], a->size);
		CHECK_EQ(spin_for_completion(a), IBV_WC_SUCCESS);
	}
}

static void make_mistakes(void)
{
	CHECK(!ibv_reg_mr(a->pd, a->buffer, 8, IBV_ACCESS_REMOTE_WRITE));
	CHECK_EQ(ibv_dealloc_pd(a->pd), EBUSY);
	CHECK(receive_list(a, 0, (struct ibv_sge[64]){0}, 64));
}

static void fail_a_request(void)
{
	POST(a, WRITE, 8, .remote_offset = a->size);
	CHECK_EQ(spin_for_completion(a), IBV_WC_REM_ACCESS_ERR);
}

CASE(no_set_up_call_acts_on_it, "local asleep stopped" WIRED)
{
	CONNECT(.channel = true);
	AT(A) {
		WITH_PENDING(use_memory);
		WITH_PENDING(use_queues);
		WITH_PENDING(use_xrc);
		WITH_PENDING(replace_qp);
		WITH_PENDING(make_mistakes);
	}
}

/* Soft-RoCE posts with `write`, which is a cancellation point. Hardware needs no system call. */
CASE(nor_does_the_data_path, "local asleep stopped" WIRED)
{
	CONNECT();
	AT(B) RECEIVE(b, 1, 0, b->size);
	AT(A) {
		WITH_PENDING(transfer_data);
		WITH_PENDING(use_memory);
		WITH_PENDING(fail_a_request);
	}
}

static const union ibv_gid group = {{0xff, 0x0e, [10] = 0xff, 0xff, 239, 1, 2, 3}};

static void multicast(void)
{
	struct transition move = end_transition(a, IBV_QPS_RTR);
	struct request request;

	move.attr.ah_attr.grh.dgid = group;
	move.attr.ah_attr.dlid = 0xc001;
	CHECK_OK(ibv_attach_mcast(a->qp, &group, 0xc001));
	PREPARE(&request, a, SEND, 8);
	request.wr.wr.ud.ah = MUST(ibv_create_ah(a->pd, &move.attr.ah_attr));
	request.wr.wr.ud.remote_qpn = 0xffffff;
	CHECK_OK(submit(a, &request));
	CHECK_EQ(spin_for_completion(a), IBV_WC_SUCCESS);
	CHECK_OK(ibv_detach_mcast(a->qp, &group, 0xc001));
	CHECK_OK(ibv_destroy_ah(request.wr.wr.ud.ah));
}

CASE(nor_does_a_multicast, ALONE)
{
	CONNECT(.type = IBV_QPT_UD, .global = true);
	WITH_PENDING(multicast);
}

static void open_and_close(void)
{
	end_open(a, OPTIONS(.channel = true));
	query();
	end_close(a);
}

/* rdma-core's calls are cancellation points here. Ours would leave a lock held. */
CASE(nor_does_opening_or_closing, ALONE " local+wire")
{
	a = shared(sizeof *a);
	WITH_PENDING(open_and_close);
	WITH_PENDING(open_and_close);
}
