/* Calls that come between a request and the end of its handshake. */
#include "ids.h"

#define PAIRS "local asleep" WIRED

static int qp_attr(struct rdma_cm_id *id, enum ibv_qp_state state, struct ibv_qp_attr *attr)
{
	int mask;

	attr->qp_state = state;
	return rdma_init_qp_attr(id, attr, &mask) ?: mask;
}

/* Only this shows that a connection has ended, while its events are withheld or unread. */
static bool has_ended(struct rdma_cm_id *id) { return qp_attr(id, IBV_QPS_INIT, &(struct ibv_qp_attr){0}) < 0; }

static void accept_at_b(void)
{
	AT(B) {
		equip(b, server);
		CHECK_OK(rdma_accept(server, PARAM()));
	}
}

CASE(request_has_no_event_before_it_is_accepted, PAIRS)
{
	request(RDMA_PS_TCP, HOST, HOST);
	AT(B) equip(b, server);
	AT(A) {
		rdma_destroy_qp(client);
		CHECK_OK(rdma_destroy_id(client));
	}
	AT(B) {
		WAIT_UNTIL(has_ended(server) || readable(server->channel->fd, 0));
		NO_EVENT(server);
		CHECK_FAILS(rdma_accept(server, PARAM()), -1, EINVAL);
		CHECK_EQ(end_state(b), IBV_QPS_INIT);
		rdma_destroy_qp(server);

		struct ibv_qp_init_attr init = furnish(b, server);

		CHECK_FAILS(rdma_create_qp(server, NULL, &init), -1, EINVAL);
		NO_EVENT(server);
		CHECK_OK(rdma_destroy_id(server));
	}
}

CASE(request_of_a_killed_client_has_no_event, "asleep")
{
	prepare_ends();
	AT(A) listener = listening(RDMA_PS_TCP, HOST, SERVICE);
	AT(B) {
		equip(b, client = routed(RDMA_PS_TCP, ip(HOST, SERVICE)));
		CHECK_OK(rdma_connect(client, PARAM()));
	}
	AT(A) {
		server = EVENT(listener, CONNECT_REQUEST).id;
		peer_kill();
		WAIT_UNTIL(has_ended(server) || readable(server->channel->fd, 0));
		NO_EVENT(server);
		CHECK_FAILS(rdma_accept(server, PARAM()), -1, EINVAL);
	}
}

CASE(accepted_id_hears_that_the_client_has_given_up, PAIRS)
{
	request(RDMA_PS_TCP, HOST, HOST);
	accept_at_b();
	AT(A) {
		CHECK(readable(client->channel->fd, PATIENCE_SECONDS * 1000));
		CHECK_OK(rdma_destroy_id(client));
	}
	AT(B) CHECK_EQ(EVENT(server, REJECTED).status, CONSUMER_REJECT);
}

CASE(disconnect_before_established_tells_the_client_nothing, PAIRS)
{
	request(RDMA_PS_TCP, HOST, HOST);
	accept_at_b();
	AT(B) {
		CHECK_OK(rdma_disconnect(server));
		CHECK_EQ(end_state(b), IBV_QPS_ERR);
	}
	AT(A) EVENT(client, ESTABLISHED);
	AT(B) EVENT(server, ESTABLISHED);
	AT(A) NO_EVENT(client);
	AT(B) CHECK_OK(rdma_disconnect(server));
	AT(A) EVENT(client, DISCONNECTED);
}

/* The server's call races with the thread that takes the RTU. */
CASE(disconnect_counts_once_the_client_is_established, "local stopped")
{
	for (int round = 0; round < 20; round++) {
		AT(B) listener = listening(RDMA_PS_TCP, HOST, SERVICE + round);
		AT(A) CHECK_OK(rdma_connect(client = routed(RDMA_PS_TCP, ip(HOST, SERVICE + round)), PARAM(.qp_num = 500 + round)));
		AT(B) CHECK_OK(rdma_accept(server = EVENT(listener, CONNECT_REQUEST).id, PARAM(.qp_num = 600 + round)));
		AT(A) {
			EVENT(client, CONNECT_RESPONSE);
			CHECK_OK(rdma_establish(client));
			/* Linux takes the RTU in a worker. */
			if (getenv("RDMA_ADDR"))
				settle();
		}
		AT(B) CHECK_OK(rdma_disconnect(server));
		AT(A) EVENT(client, DISCONNECTED);
	}
}

CASE(failed_accept_rejects_the_client, PAIRS)
{
	static const char too_long[197];

	request(RDMA_PS_TCP, HOST, HOST);
	AT(B) {
		equip(b, server);
		CHECK_FAILS(rdma_accept(server, PARAM(SAYING(too_long))), -1, EINVAL);
	}
	AT(A) CHECK_EQ(EVENT(client, REJECTED).status, CONSUMER_REJECT);
}

CASE(connect_error_is_the_last_event, PAIRS)
{
	request(RDMA_PS_TCP, HOST, HOST);
	accept_at_b();
	AT(A) CHECK(readable(client->channel->fd, PATIENCE_SECONDS * 1000));
	AT(B) CHECK_OK(rdma_destroy_id(server));
	AT(A) {
		WAIT_UNTIL(has_ended(client));
		CHECK_EQ(EVENT(client, CONNECT_ERROR).status, -1);
		set_nonblocking(client->channel->fd, true);
		CHECK_FAILS(rdma_get_cm_event(client->channel, &(struct rdma_cm_event *){NULL}), -1, EAGAIN);
	}
}

CASE(qp_attributes_follow_the_handshake, ALONE)
{
	const int initial = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
	struct ibv_qp_attr attr;

	CHECK_EQ(qp_attr(routed(RDMA_PS_UDP, ip(HOST, SERVICE)), IBV_QPS_RTS, &attr), initial | IBV_QP_QKEY);
	CHECK_EQ(qp_attr(routed(RDMA_PS_TCP, ip(HOST, SERVICE)), IBV_QPS_RTR, &attr), initial | IBV_QP_ACCESS_FLAGS);
	CHECK(attr.qp_state == IBV_QPS_RTR && !attr.qp_access_flags);
	request(RDMA_PS_TCP, HOST, HOST);
	CHECK_FAILS(qp_attr(listener, IBV_QPS_INIT, &attr), -1, EINVAL);
	CHECK_FAILS(qp_attr(client, IBV_QPS_RTR, &attr), -1, EINVAL);
	CHECK_THAT(qp_attr(client, IBV_QPS_INIT, &attr), >, 0);
	CHECK_EQ(attr.qp_access_flags & REMOTE_ACCESS, REMOTE_ACCESS);
	accept_request();
	CHECK_OK(rdma_disconnect(client));
	CHECK_FAILS(qp_attr(client, IBV_QPS_RTS, &attr), -1, EINVAL);
}

static int timeout_of(struct end *end)
{
	struct ibv_qp_attr attr;

	CHECK_OK(ibv_query_qp(end->qp, &attr, IBV_QP_TIMEOUT, &(struct ibv_qp_init_attr){0}));
	return attr.timeout;
}

CASE(server_takes_its_timeout_from_the_client_and_not_the_listener, "asleep+ethernet" WIRED)
{
	prepare_ends();
	AT(B) {
		listener = listening(RDMA_PS_TCP, HOST, SERVICE);
		CHECK_OK(rdma_set_option(listener, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &(uint8_t){10}, 1));
	}
	AT(A) {
		client = new_id(RDMA_PS_TCP);
		CHECK_OK(rdma_set_option(client, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &(uint8_t){20}, 1));
		resolve(client, ip(HOST, SERVICE));
		CHECK_EQ(client->route.path_rec->packet_life_time, 19);
		equip(a, client);
		CHECK_OK(rdma_connect(client, PARAM()));
	}
	AT(B) server = EVENT(listener, CONNECT_REQUEST).id;
	accept_request();
	AT(A) CHECK_EQ(timeout_of(a), 20);
	AT(B) CHECK_EQ(timeout_of(b), 20);
}

CASE(datagram_request_needs_no_qp_and_no_parameters, PAIRS)
{
	AT(B) listener = listening(RDMA_PS_UDP, HOST, SERVICE);
	AT(A) CHECK_OK(rdma_connect(client = routed(RDMA_PS_UDP, ip(HOST, SERVICE)), NULL));
	AT(B) CHECK_OK(rdma_accept(EVENT(listener, CONNECT_REQUEST).id, PARAM(.qp_num = 99)));
	AT(A) CHECK_EQ(EVENT(client, ESTABLISHED).ud.qp_num, 99);
}
