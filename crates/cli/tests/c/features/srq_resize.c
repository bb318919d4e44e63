/* Changing the depth of an SRQ. */
#include "work.h"

static int resize(uint32_t depth)
{
	struct ibv_srq_attr attr = {.max_wr = depth};

	return ibv_modify_srq(b->srq, &attr, IBV_SRQ_MAX_WR);
}

static struct ibv_srq_attr query(void)
{
	struct ibv_srq_attr attr;

	CHECK_OK(ibv_query_srq(b->srq, &attr));
	return attr;
}

static void send_numbered(int first, int end)
{
	AT(A) for (int id = first; id < end; id++) {
		fill(a->buffer, 8, id);
		PERFORM(a, SUCCESS, SEND, 8);
	}
	AT(B) for (int id = first; id < end; id++) {
		EXPECT(b, id, SUCCESS);
		CHECK_PATTERN(b->buffer + 8 * id, 8, id);
	}
}

static void post_numbered(int first, int end)
{
	for (int id = first; id < end; id++)
		RECEIVE(b, id, 8 * id, 8);
}

CASE(posted_receives_keep_their_order, PAIRED)
{
	CONNECT(.srq = true, .depth = 4, .cqe = 200);
	AT(B) post_numbered(0, 3);
	send_numbered(0, 3);
	/* These wrap around the end of the ring. */
	AT(B) {
		post_numbered(3, 7);
		CHECK_EQ(receive(b, 7, 0, 8), ENOMEM);
		CHECK_OK(resize(100));
		CHECK_EQ(query().max_wr, 100);
		post_numbered(7, 103);
		CHECK_EQ(receive(b, 103, 0, 8), ENOMEM);
	}
	send_numbered(3, 103);
}

CASE(size_stays_above_what_it_holds, ALONE)
{
	OPEN(.srq = true);
	CHECK(b->limits.device_cap_flags & IBV_DEVICE_SRQ_RESIZE);
	post_numbered(0, 10);
	CHECK_EQ(resize(9), EINVAL);
	CHECK_EQ(resize(0), EINVAL);
	CHECK_EQ(resize(b->limits.max_srq_wr + 1), EINVAL);
	CHECK_EQ(ibv_modify_srq(b->srq, &(struct ibv_srq_attr){20, 0, 21}, IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT), EINVAL);
	CHECK(query().max_wr == 64 && query().srq_limit == 0);
	CHECK_OK(resize(10));
	CHECK_EQ(receive(b, 10, 0, 8), ENOMEM);
	CHECK_OK(resize(b->limits.max_srq_wr));
	for (int id = 10; id < b->limits.max_srq_wr; id++)
		RECEIVE(b, id, 0, 8);
}

CASE(it_grows_step_by_step_under_traffic, PAIRED WIRED)
{
	int posted = 0, sent = 0;

	CONNECT(.srq = true, .depth = 3, .cqe = 1000);
	for (int depth = 5; depth < 600; depth *= 3) {
		AT(B) {
			CHECK_OK(resize(depth));
			post_numbered(posted, sent + depth);
			CHECK_THAT(query().max_wr, >=, depth);
		}
		posted = sent + depth;
		send_numbered(sent, posted - 2);
		sent = posted - 2;
	}
}

CASE(it_grows_however_many_exist, "local asleep stopped" WIRED NATIVE)
{
	enum { OTHERS = 10000 };
	struct ibv_srq_init_attr init = {.attr = {.max_wr = 1, .max_sge = MAX_SGE}};

	OPEN(.srq = true, .depth = 4, .cqe = 200);
	AT(B) {
		for (int i = 0; i < OTHERS && i + 2 < b->limits.max_srq; i++) {
			init.attr.max_wr = 1;
			b->srq = MUST(ibv_create_srq(b->pd, &init));
			CHECK_OK(resize(20));
		}
		CHECK_OK(resize(100));
		end_destroy_qp(b);
		end_create_qp(b);
		post_numbered(0, 100);
	}
	pair_connect();
	send_numbered(0, 100);
}
