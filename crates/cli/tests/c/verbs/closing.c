/*
 * Closing a context that still holds objects.
 *
 * Soft-RoCE differs from hardware once there is a CQ or a QP: it maps their queues from the command
 * file, and those mappings keep the context open in the kernel.
 */
#include <fcntl.h>
#include <malloc.h>
#include <stdio.h>
#include <sys/mman.h>

#include "blocked.h"
#include "footprint.h"
#include "work.h"

/* Makes whichever of the other kinds of object the adapter has. */
static void add_other_objects(struct end *end)
{
	struct transition move = end_transition(end, IBV_QPS_RTR);
	struct ibv_xrcd_init_attr domain = {IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT};
	struct ibv_xrcd *xrcd = ibv_open_xrcd(end->context, &domain);
	struct ibv_td *td = ibv_alloc_td(end->context, &(struct ibv_td_init_attr){0});
	struct ibv_dm *dm = ibv_alloc_dm(end->context, &(struct ibv_alloc_dm_attr){.length = 64 * KIB});

	MUST(ibv_create_ah(end->pd, &move.attr.ah_attr));
	MUST(ibv_alloc_mw(end->pd, IBV_MW_TYPE_1));
	if (td)
		MUST(ibv_alloc_parent_domain(end->context, &(struct ibv_parent_domain_init_attr){.pd = end->pd, .td = td}));
	if (dm)
		MUST(ibv_reg_dm_mr(end->pd, dm, 0, KIB, IBV_ACCESS_ZERO_BASED));
	if (xrcd) {
		struct ibv_qp_init_attr_ex target = {
			.qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = xrcd};
		struct ibv_srq_init_attr_ex srq = {
			.attr = {.max_wr = 64, .max_sge = 1},
			.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
			.srq_type = IBV_SRQT_XRC,
			.pd = end->pd,
			.xrcd = xrcd,
			.cq = end->cq,
		};

		MUST(ibv_create_qp_ex(end->context, &target));
		MUST(ibv_create_srq_ex(end->context, &srq));
	}
}

static void use_and_close(void)
{
	end_open(a, OPTIONS(.srq = true, .channel = true, .send_ops = IBV_QP_EX_WITH_SEND));
	end_raise(a, IBV_QPS_RTS);
	add_other_objects(a);
	CHECK_OK(ibv_req_notify_cq(a->cq, 0));
	RECEIVE(a, 1, KIB, 8);
	POST(a, SEND, 8, .unsignalled = true);
	EXPECT(a, 1, SUCCESS);
	CHECK_OK(ibv_close_device(a->context));
	/* Its descriptor is the program's to close. */
	CHECK_OK(ibv_destroy_comp_channel(a->channel));
	CHECK_OK(munmap(a->buffer, a->size));
}

CASE(nothing_is_left_of_any_kind_of_object, ALONE " local+ethernet local+wire" NATIVE)
{
	enum { ROUNDS = 300 };
	size_t open_files = descriptors();

	a = shared(sizeof *a);
	a->other = a;
	use_and_close();
	size_t heap = mallinfo2().uordblks;

	for (int round = 0; round < ROUNDS; round++)
		use_and_close();
	CHECK_DESCRIPTORS(open_files);
	CHECK_EQ(shared_mappings(), 0);
	/* The public structures stay, as they do with rdma-core. */
	CHECK_THAT(mallinfo2().uordblks, <, heap + ROUNDS * 8 * KIB);
}

CASE(peers_lose_the_qp, "local asleep" WIRED)
{
	CONNECT(.impatient = true);
	AT(A) PERFORM(a, SUCCESS, READ, 8);
	AT(B) {
		open_device(0);
		CHECK_OK(ibv_close_device(b->context));
	}
	AT(A) {
		fill(a->buffer, 8, 1);
		PERFORM(a, RETRY_EXC_ERR, WRITE, 8);
	}
	AT(B) CHECK_UNTOUCHED(b);
}

static int wait_for_event(void)
{
	struct ibv_cq *cq;
	void *context;

	return ibv_get_cq_event(a->channel, &cq, &context);
}

static void check_waiters_are_woken(void)
{
	struct call calls[2];

	for (size_t i = 0; i < COUNT(calls); i++)
		start_blocked(&calls[i], wait_for_event);
	CHECK_OK(ibv_close_device(a->context));
	for (size_t i = 0; i < COUNT(calls); i++) {
		CHECK_EQ(finish(&calls[i]), -1);
		CHECK_EQ(calls[i].error, EIO);
	}
	CHECK_FAILS(wait_for_event(), -1, EIO);
}

CASE(it_wakes_those_who_wait_for_a_cq, ALONE)
{
	CONNECT(.channel = true);
	CHECK_OK(ibv_req_notify_cq(a->cq, 0));
	check_waiters_are_woken();
}

CASE(it_wakes_those_who_wait_on_an_unused_channel, ALONE)
{
	a = shared(sizeof *a);
	a->context = open_device(0);
	a->channel = MUST(ibv_create_comp_channel(a->context));
	check_waiters_are_woken();
}

/* Destructors that run in the wrong order do this, and rdma-core answers with errors. */
CASE(later_calls_fail, ALONE)
{
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_ERR};

	CONNECT(.channel = true);
	CHECK_OK(ibv_close_device(a->context));
	CHECK_EQ(a->qp->qp_num, a->qpn);
	CHECK(ibv_modify_qp(a->qp, &attr, IBV_QP_STATE));
	ibv_ack_cq_events(a->cq, 0);
	CHECK_EQ(ibv_destroy_qp(a->qp), EBADF);
	CHECK_EQ(ibv_destroy_cq(a->cq), EBADF);
	CHECK_EQ(ibv_dereg_mr(a->mr), EBADF);
	CHECK_EQ(ibv_dealloc_pd(a->pd), EBADF);
}

CASE(a_channel_counts_its_cqs, ALONE)
{
	OPEN(.channel = true);
	CHECK_EQ(a->channel->refcnt, 1);
	struct ibv_cq_init_attr_ex attr = {.cqe = 1, .channel = a->channel};
	struct ibv_cq_ex *second = MUST(ibv_create_cq_ex(a->context, &attr));

	CHECK(!ibv_create_cq(a->context, a->limits.max_cqe + 1, NULL, a->channel, 0));
	CHECK_EQ(a->channel->refcnt, 2);
	CHECK_EQ(ibv_destroy_cq(a->cq), EBUSY);
	CHECK_OK(ibv_destroy_cq(ibv_cq_ex_to_cq(second)));
	CHECK_EQ(a->channel->refcnt, 1);
}
