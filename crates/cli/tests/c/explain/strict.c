/* What --strict objects to. */
#include <stdlib.h>

#include "said.h"

static void be_strict(void)
{
	CHECK_OK(setenv("SOFTVERBS_STRICT", "1", true));
	listen_in();
}

/* Passes by itself. The next case runs it under the launcher. */
CASE(sloppy, ALONE)
{
	CONNECT();
	CHECK_OK(receive_list(a, 1, &(struct ibv_sge){0}, 1));
}

CASE(careful, "local asleep")
{
	CONNECT();
	check_traffic();
	pair_close();
}

CASE(the_launcher_fails_the_run, ALONE)
{
	struct output run = softverbs("run -- \"$0\" strict::sloppy local");

	CHECK(!run.status && !*run.text);
	run = softverbs("run --strict -- \"$0\" strict::careful asleep");
	CHECK(!run.status && !*run.text);

	run = softverbs("run --strict --quiet -- sh -c '\"$0\" strict::sloppy local; true' \"$0\"");
	CHECK_EQ(run.status, 1);
	SHOWS(run.text, "softverbs: explain*: strict: a receive (wr_id 1) on *zero-length SGE*");
	SHOWS(run.text, "softverbs: --strict fails this run*");
	CHECK_EQ(softverbs("run --strict -- sh -c '\"$0\" strict::sloppy local; exit 7' \"$0\"").status, 7);
	CHECK_EQ(softverbs("run --strict -- env -i \"$0\" strict::sloppy local").status, 1);
	CHECK_EQ(softverbs("env --strict").status, 2);
}

/* Connects a QP that asks for less than it is granted. */
static struct ibv_qp_init_attr modest_qp(void)
{
	OPEN();
	struct ibv_qp_init_attr init = {
		.send_cq = a->cq, .recv_cq = a->cq, .qp_type = IBV_QPT_RC, .cap = {4, 4, 1, 0, 16}};

	a->qp = MUST(ibv_create_qp(a->pd, &init));
	a->qpn = a->qp->qp_num;
	pair_connect();
	return init;
}

CASE(more_than_was_asked_for, ALONE)
{
	be_strict();
	modest_qp();
	PERFORM(a, SUCCESS, WRITE, 16, .flags = IBV_SEND_INLINE);
	SAID_LINES(0);
	PERFORM(a, SUCCESS, WRITE, 17, .flags = IBV_SEND_INLINE);
	SAID("*strict: *17 bytes of inline data, but the QP asked for max_inline_data 16*");
	RECEIVE(a, 1, 0, 8);
	SAID("*strict: *num_sge is 1, but the QP asked for max_recv_sge 0*");
}

CASE(a_program_may_use_what_it_has_queried, ALONE)
{
	struct ibv_qp_attr attr;

	be_strict();
	struct ibv_qp_init_attr init = modest_qp();

	CHECK_OK(ibv_query_qp(a->qp, &attr, IBV_QP_CAP, &init));
	PERFORM(a, SUCCESS, WRITE, attr.cap.max_inline_data, .flags = IBV_SEND_INLINE);
	SAID_LINES(0);
}

CASE(a_zero_length_sge, ALONE)
{
	struct request request;

	be_strict();
	CONNECT();
	PERFORM(a, SUCCESS, WRITE, 0);
	SAID_LINES(0);
	PREPARE(&request, a, WRITE, 0);
	request.wr.num_sge = 1;
	CHECK_OK(submit(a, &request));
	SAID("*strict: IBV_WR_RDMA_WRITE *zero-length SGE*");
}

CASE(a_cq_that_is_too_small, ALONE)
{
	be_strict();
	CONNECT(.cqe = 4);
	for (int round = 0; round < 3; round++) {
		for (int i = 0; i < 3; i++)
			RECEIVE(a, i, 0, 8);
		for (int i = 0; i < 10; i++) {
			POST(a, WRITE, 8, .unsignalled = true);
			PERFORM(a, SUCCESS, WRITE, 8);
		}
		pair_reconnect();
	}
	for (int i = 0; i < 4; i++)
		RECEIVE(a, i, 0, 8);
	SAID_LINES(0);
	POST(a, WRITE, 8);
	SAID("*strict: CQ * is too small: it was created with cqe 4, but 5 *");
}

CASE(a_send_buffer_that_changes, "local asleep")
{
	be_strict();
	CONNECT();
	/* Neither inline data, nor a buffer whose message has been answered. */
	AT(A) {
		POST(a, WRITE, 8, .id = 1, .flags = IBV_SEND_INLINE);
		a->buffer[0]++;
		EXPECT(a, 1, SUCCESS);
		POST(a, WRITE, 8, .id = 2);
	}
	/* From other bytes than those that A's write may be changing. */
	AT(B) PERFORM(b, SUCCESS, WRITE, 8, .offset = 100, .remote_offset = 100);
	AT(A) {
		a->buffer[0]++;
		EXPECT(a, 2, SUCCESS);
		SAID_LINES(0);
		POST(a, WRITE, 5000, .id = 3);
		settle();
		a->buffer[4999]++;
		EXPECT(a, 3, SUCCESS);
		SAID("*strict: a request (wr_id 3) *send buffer at %p was changed before its completion*", a->buffer);
	}
}

/* As UCX does on UD, when a rank connects to itself. */
CASE(a_qp_may_answer_itself, ALONE)
{
	be_strict();
	OPEN();
	a->other = a;
	end_raise(a, IBV_QPS_RTS);
	for (int id = 1; id <= 2; id++) {
		RECEIVE(a, id, 100, 8);
		POST(a, SEND, 8, .offset = 8 * id, .unsignalled = true);
		EXPECT(a, id, SUCCESS);
	}
	a->buffer[8]++;
	PERFORM(a, SUCCESS, WRITE, 0);
	SAID_LINES(0);
}

CASE(a_qp_gets_no_reply_from_itself, ALONE)
{
	be_strict();
	OPEN();
	a->other = a;
	end_raise(a, IBV_QPS_RTS);
	POST(a, WRITE, 8, .id = 1, .remote_offset = 100);
	a->buffer[0]++;
	EXPECT(a, 1, SUCCESS);
	SAID("*strict: a request (wr_id 1) *was changed before its completion*");
}

CASE(attributes, ALONE)
{
	be_strict();
	OPEN(.global = true);
	b->lid = 0;
	a->limits.max_qp_init_rd_atom = 0;
	end_raise(b, IBV_QPS_RTS);
	end_raise(a, IBV_QPS_RTS);
	SAID("*strict: ibv_modify_qp *a GID but dlid 0*");
	PERFORM(a, SUCCESS, READ, 8);
	SAID("*strict: IBV_WR_RDMA_READ *max_rd_atomic * is 0*");
	CHECK_OK(ibv_modify_qp(a->qp, &(struct ibv_qp_attr){.min_rnr_timer = 32}, IBV_QP_MIN_RNR_TIMER));
	SAID("*strict: *min_rnr_timer is 32*");
}

CASE(an_iova_at_another_offset, ALONE)
{
	be_strict();
	OPEN();
	MUST(ibv_reg_mr_iova(a->pd, a->buffer + 8, 8, 8, 0));
	SAID_LINES(0);
	MUST(ibv_reg_mr_iova(a->pd, a->buffer + 8, 8, 0, 0));
	SAID("*strict: ibv_reg_mr_iova: the iova 0x0 and the address %p lie at different offsets*", a->buffer + 8);
}
