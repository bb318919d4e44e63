/* Memory windows. B owns the region and the window, and A reaches through it. */
#include "work.h"

enum { START = 1000, LENGTH = 40 * KIB, READ_WRITE = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE };

static struct ibv_mr *region;
static struct ibv_mw *mw;

/* The region has no remote rights of its own. */
static void open_window(enum ibv_mw_type type)
{
	AT(B) {
		region = MUST(ibv_reg_mr(b->pd, b->buffer, b->size, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND));
		mw = MUST(ibv_alloc_mw(b->pd, type));
	}
}

static struct ibv_mw_bind_info part(size_t offset, size_t length, unsigned access)
{
	return (struct ibv_mw_bind_info){region, (uintptr_t)b->buffer + offset, length, access};
}

static void bind(struct ibv_mw_bind_info info, enum ibv_wc_status status)
{
	if (mw->type == IBV_MW_TYPE_1) {
		CHECK_OK(ibv_bind_mw(b->qp, mw, &(struct ibv_mw_bind){7, IBV_SEND_SIGNALED, info}));
	} else {
		struct request request;

		PREPARE(&request, b, IBV_WR_BIND_MW, 0, .id = 7);
		request.wr.bind_mw.mw = mw;
		request.wr.bind_mw.rkey = mw->rkey = ibv_inc_rkey(mw->rkey);
		request.wr.bind_mw.bind_info = info;
		CHECK_OK(submit(b, &request));
	}
	struct ibv_wc wc = expect(HERE, b, 7, status);

	CHECK(status != IBV_WC_SUCCESS || wc.opcode == IBV_WC_BIND_MW);
	b->window = (struct window){info.mw_access_flags & IBV_ACCESS_ZERO_BASED ? 0 : info.addr, mw->rkey};
}

static void connect_bound(enum ibv_mw_type type, unsigned access)
{
	CONNECT();
	open_window(type);
	AT(B) bind(part(START, LENGTH, access), IBV_WC_SUCCESS);
}

static struct ibv_wc invalidate(struct end *end, enum ibv_wr_opcode opcode, uint32_t key, enum ibv_wc_status status)
{
	struct request request;

	PREPARE(&request, end, opcode, opcode == IBV_WR_LOCAL_INV ? 0 : 100);
	request.wr.invalidate_rkey = key;
	CHECK_OK(submit(end, &request));
	return expect(HERE, end, 0, status);
}

static void check_open(void)
{
	AT(A) {
		fill(a->buffer, LENGTH, 3);
		PERFORM(a, SUCCESS, WRITE, LENGTH);
		fill(a->buffer, LENGTH, 4);
		PERFORM(a, SUCCESS, READ, LENGTH);
		CHECK_PATTERN(a->buffer, LENGTH, 3);
	}
	AT(B) CHECK_HOLDS(b, START, LENGTH, 3);
}

static void check_closed(struct work work)
{
	AT(A) {
		fill(a->buffer, a->size, 1);
		perform(HERE, a, work, IBV_WC_REM_ACCESS_ERR);
	}
	AT(B) CHECK_UNTOUCHED(b);
}

CASE(carry_data_with_rights_of_their_own, PAIRED WIRED)
{
	for (int type = IBV_MW_TYPE_1; type <= IBV_MW_TYPE_2; type++) {
		connect_bound(type, READ_WRITE);
		check_open();
		connect_bound(type, IBV_ACCESS_REMOTE_READ);
		check_closed(WORK(WRITE, 8));
		connect_bound(type, READ_WRITE);
		check_closed(WORK(WRITE, 8, .remote_offset = LENGTH - 7));
		connect_bound(type, READ_WRITE);
		check_closed(WORK(WRITE, 8, .remote_offset = -1));
	}
	connect_bound(IBV_MW_TYPE_2, READ_WRITE | IBV_ACCESS_ZERO_BASED);
	check_open();
}

CASE(lose_their_key_when_rebound_invalidated_or_freed, PAIRED WIRED)
{
	connect_bound(IBV_MW_TYPE_1, READ_WRITE);
	AT(B) {
		struct window old = b->window;

		bind(part(START, LENGTH, READ_WRITE), IBV_WC_SUCCESS);
		b->window = old;
	}
	check_closed(WORK(WRITE, 8));
	connect_bound(IBV_MW_TYPE_1, READ_WRITE);
	AT(B) bind(part(START, 0, READ_WRITE), IBV_WC_SUCCESS);
	check_closed(WORK(WRITE, 8));
	connect_bound(IBV_MW_TYPE_2, READ_WRITE);
	AT(B) CHECK_EQ(invalidate(b, IBV_WR_LOCAL_INV, mw->rkey, IBV_WC_SUCCESS).opcode, IBV_WC_LOCAL_INV);
	check_closed(WORK(WRITE, 8));
	connect_bound(IBV_MW_TYPE_2, READ_WRITE);
	AT(B) CHECK_OK(ibv_dealloc_mw(mw));
	check_closed(WORK(WRITE, 8));
}

CASE(a_send_invalidates_one_and_frees_its_region, PAIRED WIRED)
{
	connect_bound(IBV_MW_TYPE_2, READ_WRITE);
	AT(B) {
		CHECK_EQ(ibv_dereg_mr(region), EBUSY);
		RECEIVE(b, 1, 0, 100);
	}
	AT(A) {
		fill(a->buffer, 100, 2);
		invalidate(a, IBV_WR_SEND_WITH_INV, b->window.rkey, IBV_WC_SUCCESS);
	}
	AT(B) {
		struct ibv_wc wc = EXPECT(b, 1, SUCCESS);

		CHECK_EQ(wc.wc_flags, IBV_WC_WITH_INV);
		CHECK_EQ(wc.invalidated_rkey, mw->rkey);
		CHECK_OK(ibv_dereg_mr(region));
	}
	AT(A) PERFORM(a, REM_ACCESS_ERR, WRITE, 8);
	AT(B) CHECK_HOLDS(b, 0, 100, 2);
}

CASE(a_send_cannot_invalidate_a_region_or_type_1, PAIRED WIRED)
{
	for (int of_region = 0; of_region < 2; of_region++) {
		connect_bound(IBV_MW_TYPE_1, READ_WRITE);
		AT(B) {
			RECEIVE(b, 1, 0, 100);
			b->window.rkey = of_region ? b->mr->rkey : mw->rkey;
		}
		AT(A) invalidate(a, IBV_WR_SEND_WITH_INV, b->window.rkey, IBV_WC_REM_ACCESS_ERR);
		AT(B) EXPECT(b, 1, MW_BIND_ERR);
	}
}

static void connect_anew(void)
{
	AT(A) end_create_qp(a);
	AT(B) end_create_qp(b);
	pair_connect();
}

CASE(type_2_serves_only_the_qp_that_bound_it, PAIRED WIRED)
{
	connect_bound(IBV_MW_TYPE_1, READ_WRITE);
	connect_anew();
	check_open();
	connect_bound(IBV_MW_TYPE_2, READ_WRITE);
	connect_anew();
	check_closed(WORK(WRITE, 8));
	connect_anew();
	AT(B) invalidate(b, IBV_WR_LOCAL_INV, mw->rkey, IBV_WC_MW_BIND_ERR);
}

CASE(bad_binds_fail_and_break_the_qp, ALONE)
{
	for (int mistake = 0; mistake < 7; mistake++) {
		CONNECT();
		open_window(IBV_MW_TYPE_2);
		struct ibv_mw_bind_info info = part(0, b->size, READ_WRITE);

		switch (mistake) {
		case 0: info.length++; break;
		case 1: info.addr--; break;
		case 2: info.length = 0; break;
		case 3: info.mr = b->mr; break;
		case 4: info.mr = MUST(ibv_reg_mr(b->pd, b->buffer, b->size, IBV_ACCESS_MW_BIND)); break;
		case 5: mw = MUST(ibv_alloc_mw(MUST(ibv_alloc_pd(b->context)), IBV_MW_TYPE_2)); break;
		case 6: bind(info, IBV_WC_SUCCESS); break;
		}
		bind(info, IBV_WC_MW_BIND_ERR);
		CHECK_EQ(end_state(b), IBV_QPS_ERR);
	}
}

CASE(are_no_local_keys_and_keep_their_domain, ALONE)
{
	struct request request;

	connect_bound(IBV_MW_TYPE_1, READ_WRITE);
	PREPARE(&request, b, IBV_WR_BIND_MW, 0);
	request.wr.bind_mw.mw = mw;
	CHECK_EQ(submit(b, &request), EINVAL);
	PREPARE(&request, b, WRITE, 8, .offset = START);
	request.sge[0].lkey = mw->rkey;
	CHECK_OK(submit(b, &request));
	EXPECT(b, 0, LOC_PROT_ERR);

	struct ibv_pd *pd = MUST(ibv_alloc_pd(b->context));

	mw = MUST(ibv_alloc_mw(pd, IBV_MW_TYPE_2));
	CHECK_EQ(ibv_dealloc_pd(pd), EBUSY);
	CHECK_OK(ibv_dealloc_mw(mw));
	CHECK_OK(ibv_dealloc_pd(pd));
}

CASE(a_batch_binds_in_order_with_its_sends, PAIRED WIRED)
{
	CONNECT(.send_ops = IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_SEND);
	open_window(IBV_MW_TYPE_2);
	AT(A) RECEIVE(a, 1, 0, 8);
	AT(B) {
		struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(b->qp);
		struct ibv_mw_bind_info first = part(0, 8, 0), last = part(START, LENGTH, READ_WRITE);

		b->window = (struct window){last.addr, ibv_inc_rkey(mw->rkey)};
		qp->wr_flags = IBV_SEND_SIGNALED;
		ibv_wr_start(qp);
		ibv_wr_bind_mw(qp, mw, mw->rkey, &first);
		ibv_wr_send(qp);
		ibv_wr_local_inv(qp, mw->rkey);
		ibv_wr_bind_mw(qp, mw, b->window.rkey, &last);
		CHECK_OK(ibv_wr_complete(qp));
		enum ibv_wc_opcode order[] = {IBV_WC_BIND_MW, IBV_WC_SEND, IBV_WC_LOCAL_INV, IBV_WC_BIND_MW};

		for (size_t i = 0; i < COUNT(order); i++)
			CHECK_EQ(EXPECT(b, 0, SUCCESS).opcode, order[i]);
	}
	AT(A) EXPECT(a, 1, SUCCESS);
	check_open();
}
