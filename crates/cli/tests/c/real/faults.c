/* Fault rules on a real adapter. */
#include <string.h>

#include "real.h"

CASE(fail_refuses_the_chosen_call, ALONE " local+siw")
{
	RULE("fail,call=ibv_reg_mr,nth=2,errno=EPERM;fail,call=ibv_create_cq_ex;fail,call=ibv_query_port,errno=EIO");
	struct ibv_context *context = open_device(0);
	struct ibv_pd *pd = MUST(ibv_alloc_pd(context));
	struct ibv_port_attr port;
	uint8_t *memory = map_blank(64);

	MUST(ibv_reg_mr(pd, memory, 8, 0));
	CHECK_FAILS(ibv_reg_mr(pd, memory, 8, 0), NULL, EPERM);
	MUST(ibv_reg_mr(pd, memory, 8, 0));
	CHECK_FAILS(ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){.cqe = 1}), NULL, ENOMEM);
	CHECK_EQ(ibv_query_port(context, PORT, &port), EIO);
}

static void check_refused_posts(void)
{
	PERFORM(a, SUCCESS, WRITE, 8);
	CHECK_EQ(post(a, WORK(WRITE, 8, .remote_offset = 8)), EAGAIN);
	PERFORM(a, SUCCESS, WRITE, 8, .id = 3);
	CHECK_EQ(receive(b, 0, 0, 8), ENOMEM);
	RECEIVE(b, 0, 0, 8);
}

#define POST_RULES "fail,call=ibv_post_send,nth=2,errno=EAGAIN;fail,call=ibv_post_recv,nth=1"

CASE(fail_refuses_a_post, ALONE)
{
	RULE(POST_RULES);
	CONNECT();
	check_refused_posts();
}

CASE(fail_refuses_a_batch, ALONE)
{
	RULE(POST_RULES);
	CONNECT(EXTENDED);
	check_refused_posts();
}

CASE(fail_refuses_the_calls_that_poll_arm_or_wait, ALONE)
{
	struct ibv_async_event event;
	struct ibv_wc wc;

	CONNECT(EXTENDED);
	POST(a, WRITE, 8, .id = 1);
	CHECK_OK(softverbs("fault add fail,call=ibv_poll_cq,errno=EIO").status);
	CHECK_OK(softverbs("fault add fail,call=ibv_req_notify_cq,errno=EPERM").status);
	CHECK_OK(softverbs("fault add fail,call=ibv_get_async_event,errno=ENODEV").status);
	CHECK_FAILS(ibv_poll_cq(a->cq, 1, &wc), -1, EIO);
	CHECK_EQ(ibv_start_poll(a->cq_ex, &(struct ibv_poll_cq_attr){0}), EIO);
	CHECK_EQ(ibv_req_notify_cq(a->cq, 0), EPERM);
	CHECK_FAILS(ibv_get_async_event(a->context, &event), -1, ENODEV);
	CHECK_OK(softverbs("fault clear").status);
	EXPECT(a, 1, SUCCESS);
}

static void check_error_in_its_turn(void)
{
	fill(a->buffer, 32, 1);
	RECEIVE(a, 9, 64, 8);
	for (int id = 0; id < 4; id++)
		POST(a, WRITE, 8, .id = id, .offset = 8 * id, .remote_offset = 8 * id, .unsignalled = id == 2);
	EXPECT(a, 0, SUCCESS);
	EXPECT(a, 1, SUCCESS);
	EXPECT(a, 2, RETRY_EXC_ERR);
	struct ibv_wc flushed[] = {NEXT_COMPLETION(a), NEXT_COMPLETION(a)};

	CHECK(flushed[0].status == IBV_WC_WR_FLUSH_ERR && flushed[1].status == IBV_WC_WR_FLUSH_ERR);
	CHECK_EQ(flushed[0].wr_id * flushed[1].wr_id, 3 * 9);
	CHECK_EQ(end_state(a), IBV_QPS_ERR);
	CHECK_HOLDS(b, 0, 16, 1);
	SAID("*request 0x2 of " QPN " fails with RETRY_EXC_ERR, by the rule *", a->qpn);
	SAID_LINES(1);
}

CASE(error_breaks_the_qp, ALONE)
{
	RULE("error,nth=3,status=RETRY_EXC_ERR");
	HEAR();
	check_error_in_its_turn();
}

CASE(error_through_the_extended_interfaces, ALONE)
{
	RULE("error,nth=3,status=RETRY_EXC_ERR");
	HEAR(EXTENDED);
	check_error_in_its_turn();
}

CASE(error_on_a_datagram, ALONE)
{
	RULE("error,status=LOC_LEN_ERR");
	CONNECT(.type = IBV_QPT_UD);
	PERFORM(a, LOC_LEN_ERR, SEND, 8, .flags = IBV_SEND_INLINE);
	CHECK_EQ(end_state(a), IBV_QPS_ERR);
}

CASE(error_on_a_receive, ALONE)
{
	RULE("error,op=recv,status=LOC_PROT_ERR");
	CONNECT(.srq = true);
	RECEIVE(b, 5, 0, 8);
	POST(a, SEND, 8);
	EXPECT(b, 5, LOC_PROT_ERR);
	CHECK_UNTOUCHED(b);
}

static void check_delay(void)
{
	double start = now();

	fill(a->buffer, 8, 1);
	POST(a, WRITE, 8, .id = 1, .flags = IBV_SEND_INLINE);
	memset(a->buffer, BLANK, 8);
	POST(a, READ, 8, .id = 2);
	/* No further call is needed for them to leave. */
	WAIT_UNTIL(((volatile uint8_t *)b->buffer)[7] != BLANK);
	CHECK(now() - start >= 0.3);
	EXPECT(a, 1, SUCCESS);
	EXPECT(a, 2, SUCCESS);
	CHECK_HOLDS(a, 0, 8, 1);
}

CASE(delay_holds_a_request_and_those_behind_it, ALONE)
{
	RULE("delay,op=write,time=300ms");
	CONNECT();
	check_delay();
}

CASE(delay_holds_a_batch, ALONE)
{
	RULE("delay,op=write,time=300ms");
	CONNECT(EXTENDED);
	check_delay();
}

CASE(a_held_request_is_flushed_with_its_qp, ALONE)
{
	RULE("delay,time=1h");
	CONNECT();
	POST(a, SEND, 8, .id = 1);
	const char *status = softverbs("status").text;

	SHOWS(status, "  now: request 0x1 of " QPN " is held for another *, by the rule delay,time=1h", a->qpn);
	SHOWS(status, "  rxe0 * 1 *ACTIVE *");
	end_move(a, IBV_QPS_ERR);
	EXPECT(a, 1, WR_FLUSH_ERR);
}

CASE(rules_come_and_go_while_it_runs, ALONE)
{
	HEAR(EXTENDED);
	for (int turn = 0; turn < 3; turn++)
		PERFORM(a, SUCCESS, WRITE, 8);
	CHECK_OK(softverbs("fault add drop").status);
	CHECK_OK(softverbs("fault add fail,call=ibv_post_send,device=rxe0").status);
	CHECK_EQ(post(a, WORK(WRITE, 8)), ENOMEM);
	SAID("*--real leaves out the rule drop: only the network can lose *");
	CHECK_OK(softverbs("fault clear").status);
	check_traffic();
}
