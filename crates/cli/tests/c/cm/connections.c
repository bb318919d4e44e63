/* Making and ending connections. */
#include "ids.h"

CASE(connection_carries_traffic_and_ends, EVERYWHERE " asleep+seccomp+undumpable asleep+valgrind")
{
	ESTABLISH();
	check_traffic();
	AT(B) RECEIVE(b, 7, 0, 8);
	AT(A) {
		CHECK_OK(rdma_disconnect(client));
		CHECK_EQ(end_state(a), IBV_QPS_ERR);
	}
	AT(B) {
		CHECK_EQ(EVENT(server, DISCONNECTED).status, 0);
		CHECK_EQ(end_state(b), IBV_QPS_RTS);
		CHECK_OK(rdma_disconnect(server));
		EXPECT(b, 7, WR_FLUSH_ERR);
	}
	AT(A) {
		CHECK_EQ(EVENT(client, DISCONNECTED).status, 0);
		EVENT(client, TIMEWAIT_EXIT);
		CHECK_OK(rdma_disconnect(client));
		rdma_destroy_qp(client);
		CHECK(!client->qp);
		CHECK_OK(rdma_destroy_id(client));
	}
}

CASE(a_handshake_takes_the_time_of_its_cables, "asleep+slow asleep+slow+ethernet")
{
	double start = now();

	ESTABLISH();
	AT(A) CHECK_THAT((now() - start) * 1e6, >=, slow_us(4, 0));
	check_traffic();
}

CASE(private_data_is_padded_and_limited, EVERYWHERE)
{
	static const uint8_t long_data[255];

	prepare_ends();
	AT(B) listener = listening(RDMA_PS_TCP, HOST, SERVICE);
	AT(A) {
		equip(a, client = routed(RDMA_PS_TCP, ip(HOST, SERVICE)));
		CHECK_FAILS(rdma_connect(client, PARAM(.private_data = long_data, .private_data_len = 57)), -1, EINVAL);
		CHECK_OK(rdma_connect(client, PARAM(SAYING("hello"))));
	}
	AT(B) {
		struct event event = EVENT(listener, CONNECT_REQUEST);

		CHECK(event.listener == listener);
		CHECK_EQ(event.conn.private_data_len, 56);
		CHECK_OK(memcmp(event.data, (char[56]){"hello"}, 56));
		CHECK_FAILS(rdma_reject(event.id, long_data, 149), -1, EINVAL);
		equip(b, event.id);
		CHECK_OK(rdma_accept(event.id, PARAM(SAYING("welcome"))));
	}
	AT(A) {
		struct event event = EVENT(client, ESTABLISHED);

		CHECK_EQ(event.conn.private_data_len, 196);
		CHECK_OK(memcmp(event.data, (char[196]){"welcome"}, 196));
	}
}

static struct ibv_qp_attr query(struct rdma_cm_id *id)
{
	struct ibv_qp_attr attr;

	CHECK_OK(ibv_query_qp(id->qp, &attr, ~0, &(struct ibv_qp_init_attr){0}));
	return attr;
}

CASE(parameters_and_options_reach_the_qps, LINKS("asleep"))
{
	prepare_ends();
	AT(B) listener = listening(RDMA_PS_TCP, LOOPBACK, SERVICE);
	AT(A) {
		client = new_id(RDMA_PS_TCP);
		CHECK_FAILS(rdma_set_option(client, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &(int){0}, sizeof(int)), -1, EINVAL);
		CHECK_FAILS(rdma_set_option(client, RDMA_OPTION_ID, 99, &(int){0}, sizeof(int)), -1, ENOSYS);
		CHECK_OK(rdma_set_option(client, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &(uint8_t){96}, 1));
		CHECK_OK(rdma_set_option(client, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &(uint8_t){21}, 1));
		resolve(client, ip(LOOPBACK, SERVICE));
		equip(a, client);
		CHECK_FAILS(rdma_connect(client, &(struct rdma_conn_param){.initiator_depth = 129}), -1, EINVAL);
		CHECK_OK(rdma_connect(client, &(struct rdma_conn_param){
			.responder_resources = 2, .initiator_depth = 9, .retry_count = 5, .rnr_retry_count = 3}));
	}
	AT(B) {
		struct event event = EVENT(listener, CONNECT_REQUEST);

		CHECK_EQ(event.conn.responder_resources, 9);
		CHECK_EQ(event.conn.initiator_depth, 2);
		CHECK_EQ(event.conn.qp_num, a->qpn);
		CHECK_EQ(event.id->route.path_rec->traffic_class, 96);
		equip(b, server = event.id);
		CHECK_OK(rdma_accept(server, &(struct rdma_conn_param){
			.responder_resources = 6, .initiator_depth = RDMA_MAX_INIT_DEPTH, .rnr_retry_count = 1}));
		struct ibv_qp_attr attr = query(server);

		CHECK(attr.max_dest_rd_atomic == 6 && attr.max_rd_atomic == 2);
		CHECK(attr.retry_cnt == 5 && attr.rnr_retry == 3);
	}
	AT(A) {
		EVENT(client, ESTABLISHED);
		struct ibv_qp_attr attr = query(client);

		CHECK(attr.max_dest_rd_atomic == 2 && attr.max_rd_atomic == 6);
		CHECK(attr.retry_cnt == 5 && attr.rnr_retry == 1 && attr.timeout == 21);
	}
}

CASE(no_responder_resources_means_no_reads, ALONE)
{
	request(RDMA_PS_TCP, LOOPBACK, LOOPBACK);
	equip(b, server);
	CHECK_OK(rdma_accept(server, &(struct rdma_conn_param){.responder_resources = 1}));
	EVENT(client, ESTABLISHED);
	CHECK_EQ(query(client).qp_access_flags, IBV_ACCESS_REMOTE_WRITE);
}

static void create_own_qp(struct end *end, struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr init = furnish(end, id);

	end->qp = MUST(ibv_create_qp(id->pd, &init));
	end->qpn = end->qp->qp_num;
}

static void raise_own_qp(struct end *end, struct rdma_cm_id *id)
{
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
		struct ibv_qp_attr attr = {.qp_state = state};
		int mask;

		CHECK_OK(rdma_init_qp_attr(id, &attr, &mask));
		CHECK_OK(ibv_modify_qp(end->qp, &attr, mask));
	}
}

CASE(program_steps_its_own_qps_and_exchanges_ece, EVERYWHERE)
{
	struct ibv_ece ece;

	prepare_ends();
	AT(B) listener = listening(RDMA_PS_TCP, HOST, SERVICE);
	AT(A) {
		create_own_qp(a, client = routed(RDMA_PS_TCP, ip(HOST, SERVICE)));
		CHECK_FAILS(rdma_connect(client, NULL), -1, EINVAL);
		CHECK_OK(rdma_set_local_ece(client, &(struct ibv_ece){0xabcdef, 5, 0}));
		CHECK_OK(rdma_connect(client, PARAM(.qp_num = a->qpn)));
	}
	AT(B) {
		create_own_qp(b, server = EVENT(listener, CONNECT_REQUEST).id);
		CHECK_OK(rdma_get_remote_ece(server, &ece));
		CHECK(ece.vendor_id == 0xabcdef && ece.options == 5);
		CHECK_OK(rdma_set_local_ece(server, &(struct ibv_ece){0x123456, 4, 0}));
		raise_own_qp(b, server);
		CHECK_OK(rdma_accept(server, PARAM(.qp_num = b->qpn)));
	}
	AT(A) {
		EVENT(client, CONNECT_RESPONSE);
		CHECK_OK(rdma_get_remote_ece(client, &ece));
		/* A reply names the vendor that the request did. */
		CHECK(ece.vendor_id == 0xabcdef && ece.options == 4);
		raise_own_qp(a, client);
	}
	AT(B) NO_EVENT(server);
	AT(A) CHECK_OK(rdma_establish(client));
	AT(B) EVENT(server, ESTABLISHED);
	AT(A) NO_EVENT(client);
	check_traffic();
}

CASE(notify_stands_for_a_late_confirmation, ALONE)
{
	request(RDMA_PS_TCP, LOOPBACK, LOOPBACK);
	equip(b, server);
	CHECK_OK(rdma_accept(server, NULL));
	CHECK_OK(rdma_notify(server, IBV_EVENT_COMM_EST));
	EVENT(server, ESTABLISHED);
	CHECK_FAILS(rdma_notify(server, IBV_EVENT_COMM_EST), -1, EISCONN);
	EVENT(client, ESTABLISHED);
	NO_EVENT(server);
}

CASE(calls_out_of_order_are_refused, ALONE)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);

	CHECK_FAILS(rdma_create_id(id->channel, &server, NULL, 7), -1, EINVAL);
	CHECK_FAILS(rdma_resolve_addr(id, NULL, NULL, TIMEOUT_MS), -1, EINVAL);
	CHECK_FAILS(rdma_resolve_route(id, TIMEOUT_MS), -1, EINVAL);
	CHECK_FAILS(rdma_create_qp(id, NULL, &(struct ibv_qp_init_attr){.qp_type = IBV_QPT_RC}), -1, EINVAL);
	CHECK_FAILS(rdma_connect(id, PARAM()), -1, EINVAL);
	CHECK_FAILS(rdma_accept(id, PARAM()), -1, EINVAL);
	CHECK_FAILS(rdma_reject(id, NULL, 0), -1, EINVAL);
	CHECK_FAILS(rdma_establish(id), -1, EINVAL);
	CHECK_FAILS(rdma_disconnect(id), -1, EINVAL);
	CHECK_FAILS(rdma_get_request(id, &server), -1, EINVAL);
	ESTABLISH();
	CHECK_FAILS(rdma_connect(client, PARAM()), -1, EINVAL);
	CHECK_FAILS(rdma_listen(client, 1), -1, EINVAL);
	CHECK_FAILS(rdma_bind_addr(listener, ip(LOOPBACK, 0)), -1, EINVAL);
	check_traffic();
}
