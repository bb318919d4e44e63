/* port-down and device-fatal. */
#include "rules.h"

#include <unistd.h>

static enum ibv_port_state port_state(const struct end *end)
{
	struct ibv_port_attr port;

	CHECK_OK(ibv_query_port(end->context, PORT, &port));
	return port.state;
}

CASE(port_events_reach_programs_that_do_nothing, "asleep stopped asleep+ethernet")
{
	CONNECT();
	AT(A) {
		add_rule("port-down,after=50ms,for=50ms");
		CHECK_EQ(EXPECT_EVENT(a, PORT_ERR).element.port_num, PORT);
		CHECK_EQ(EXPECT_EVENT(a, PORT_ACTIVE).element.port_num, PORT);
	}
	AT(B) {
		EXPECT_EVENT(b, PORT_ERR);
		EXPECT_EVENT(b, PORT_ACTIVE);
		CHECK_EQ(port_state(b), IBV_PORT_ACTIVE);
	}
	check_traffic();
}

CASE(rc_rides_out_a_short_outage, "local asleep")
{
	CONNECT();
	AT(A) {
		add_rule("port-down");
		CHECK_EQ(port_state(a), IBV_PORT_DOWN);
		fill(a->buffer, 8, 1);
		POST(a, WRITE, 8, .id = 1);
		EXPECT_NOTHING(a);
	}
	AT(B) CHECK_UNTOUCHED(b);
	AT(A) {
		clear_rules();
		CHECK_EQ(port_state(a), IBV_PORT_ACTIVE);
		EXPECT(a, 1, SUCCESS);
	}
	AT(B) CHECK_HOLDS(b, 0, 8, 1);
}

CASE(nothing_reaches_a_process_whose_own_rule_holds, "asleep asleep+ethernet")
{
	if (here(B))
		own_rule("port-down");
	CONNECT(.impatient = true);
	AT(A) {
		CHECK_EQ(port_state(a), IBV_PORT_ACTIVE);
		PERFORM(a, RETRY_EXC_ERR, READ, 8);
	}
	CONNECT(.type = IBV_QPT_UD);
	AT(B) RECEIVE(b, 1, 0, KIB);
	AT(A) PERFORM(a, SUCCESS, SEND, 8);
	AT(B) EXPECT_NOTHING(b);
}

CASE(nothing_is_sent_again_through_a_port_that_is_down, "asleep" WIRED)
{
	CONNECT(.impatient = true);
	AT(A) {
		POST(a, SEND, 8, .id = 1);
		add_rule("port-down,process=%d", getpid());
		CHECK_EQ(port_state(a), IBV_PORT_DOWN);
	}
	AT(B) {
		EXPECT_NOTHING(b);
		RECEIVE(b, 2, 0, 8);
	}
	AT(A) EXPECT(a, 1, RETRY_EXC_ERR);
	AT(B) EXPECT_NOTHING(b);
}

CASE(one_port_of_two, "local+two_devices local+two_devices+ethernet")
{
	pair_open(OPTIONS(.impatient = true), OPTIONS(.device = 1));
	pair_connect();
	add_rule("port-down,device=soft1");
	EXPECT_EVENT(b, PORT_ERR);
	CHECK(!readable(a->context->async_fd, 0));
	PERFORM(a, RETRY_EXC_ERR, WRITE, 8);
	CONNECT();
	check_traffic();
}

CASE(a_failed_adapter_flushes_refuses_and_lets_go, "local+two_devices asleep+two_devices")
{
	struct ibv_port_attr port;

	pair_open(OPTIONS(.impatient = true), OPTIONS(.device = 1, .channel = true));
	pair_connect();
	AT(B) {
		RECEIVE(b, 1, 0, 8);
		CHECK_OK(ibv_req_notify_cq(b->cq, 0));
		add_rule("device-fatal,device=soft1,after=50ms");
		CHECK(readable(b->channel->fd, PATIENCE_SECONDS * 1000));
		EXPECT_EVENT(b, DEVICE_FATAL);
		EXPECT(b, 1, WR_FLUSH_ERR);
		PERFORM(b, WR_FLUSH_ERR, WRITE, 8);
		CHECK_FAILS(ibv_alloc_pd(b->context), NULL, EIO);
		CHECK_FAILS(ibv_reg_mr(b->pd, b->buffer, 1, 0), NULL, EIO);
		CHECK_FAILS(ibv_create_cq(b->context, 1, NULL, NULL, 0), NULL, EIO);
		CHECK_EQ(ibv_modify_qp(b->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RESET}, IBV_QP_STATE), EIO);
		CHECK_FAILS(ibv_open_device(b->context->device), NULL, EIO);
	}
	AT(A) {
		PERFORM(a, RETRY_EXC_ERR, WRITE, 8);
		clear_rules();
	}
	AT(B) CHECK_EQ(ibv_query_port(b->context, PORT, &port), EIO);
	pair_close();
	CONNECT(.device = 1);
	check_traffic();
}
