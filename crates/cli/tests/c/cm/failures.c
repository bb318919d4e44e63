/* Peers that refuse, leave, die or say nothing. */
#include <stdlib.h>

#include "ids.h"
#include "said.h"

static void ask(const char *host)
{
	client = routed(RDMA_PS_TCP, ip(host, SERVICE));
	CHECK_OK(rdma_connect(client, PARAM(.qp_num = 77)));
}

CASE(nobody_listens, EVERYWHERE)
{
	AT(B) {
		bound(RDMA_PS_TCP, LOOPBACK, SERVICE);
		listening(RDMA_PS_TCP, LOOPBACK, SERVICE + 1);
		listening(RDMA_PS_UDP, LOOPBACK, SERVICE);
	}
	AT(A) {
		ask(LOOPBACK);
		CHECK_EQ(EVENT(client, REJECTED).status, NOBODY_LISTENS);
	}
}

CASE(listener_rejects, EVERYWHERE)
{
	request(RDMA_PS_TCP, LOOPBACK, LOOPBACK);
	AT(B) {
		CHECK_OK(rdma_reject(server, "busy", 5));
		CHECK_OK(rdma_destroy_id(server));
	}
	AT(A) {
		struct event event = EVENT(client, REJECTED);

		CHECK_EQ(event.status, CONSUMER_REJECT);
		CHECK_EQ(event.conn.private_data_len, 148);
		CHECK_OK(memcmp(event.data, (char[148]){"busy"}, 148));
		CHECK_EQ(end_state(a), IBV_QPS_ERR);
	}
}

CASE(listener_is_on_the_other_link_layer, "asleep")
{
	listen_in();
	AT(B) {
		CHECK_OK(setenv("SOFTVERBS_LINK", "ethernet", true));
		listening(RDMA_PS_TCP, LOOPBACK, SERVICE);
	}
	AT(A) {
		ask(LOOPBACK);
		CHECK_EQ(EVENT(client, REJECTED).status, INVALID_LID);
		SAID("*rejected a connection from the other link layer*");
		SAID("*was refused: the listener has another link layer; give both one --link");
	}
}

CASE(listener_rejects_the_vendor_options, ALONE)
{
	request(RDMA_PS_TCP, LOOPBACK, LOOPBACK);
	CHECK_OK(rdma_reject_ece(server, NULL, 0));
	CHECK_EQ(EVENT(client, REJECTED).status, 35);
}

CASE(destroyed_listener_rejects_what_it_has_not_read, EVERYWHERE)
{
	AT(B) listener = listening(RDMA_PS_TCP, LOOPBACK, SERVICE);
	AT(A) ask(LOOPBACK);
	AT(B) {
		struct rdma_event_channel *channel = listener->channel;

		WAIT_UNTIL(readable(channel->fd, 100));
		CHECK_OK(rdma_destroy_id(listener));
		CHECK(!readable(channel->fd, 0));
	}
	AT(A) CHECK_EQ(EVENT(client, REJECTED).status, CONSUMER_REJECT);
}

CASE(destroying_an_id_disconnects, EVERYWHERE)
{
	ESTABLISH();
	AT(A) {
		rdma_destroy_qp(client);
		CHECK_OK(rdma_destroy_id(client));
	}
	AT(B) EVENT(server, DISCONNECTED);
}

CASE(peer_dies, LINKS("asleep") " asleep+seccomp+undumpable")
{
	ESTABLISH();
	AT(A) {
		peer_kill();
		CHECK_EQ(EVENT(client, DISCONNECTED).status, 0);
		CHECK_OK(rdma_disconnect(client));
		/* Its port is free again. */
		listening(RDMA_PS_TCP, LOOPBACK, SERVICE);
	}
}

CASE(peer_dies_before_it_answers, LINKS("asleep"))
{
	request(RDMA_PS_TCP, LOOPBACK, LOOPBACK);
	AT(A) {
		peer_kill();
		CHECK_EQ(EVENT(client, REJECTED).status, CONSUMER_REJECT);
		ask(LOOPBACK);
		CHECK_EQ(EVENT(client, REJECTED).status, NOBODY_LISTENS);
	}
}

static _Atomic bool *is_listening;

static void reject_and_exit(void)
{
	listener = listening(RDMA_PS_TCP, LOOPBACK, SERVICE);
	*is_listening = true;
	CHECK_OK(rdma_reject(EVENT(listener, CONNECT_REQUEST).id, "bye", 4));
}

CASE(last_words_of_a_process_arrive, ALONE)
{
	is_listening = shared(sizeof *is_listening);
	pid_t child = spawn(reject_and_exit);

	WAIT_UNTIL(*is_listening);
	ask(LOOPBACK);
	CHECK_OK(strcmp((char *)EVENT(client, REJECTED).data, "bye"));
	CHECK_OK(wait_status(child));
}

static void expect_refusals(const char *host, int reason, int datagram_status)
{
	ask(host);
	CHECK_EQ(EVENT(client, REJECTED).status, reason);
	CHECK_OK(rdma_connect(client = routed(RDMA_PS_UDP, ip(host, SERVICE)), NULL));
	CHECK_EQ(EVENT(client, UNREACHABLE).status, datagram_status);
}

CASE(listener_at_another_address_rejects_only_on_its_own_adapter, LINKS("asleep+two_devices"))
{
	enum { SIDR_UNSUPPORTED = 1, SIDR_REJECTED = 2 };

	AT(B) {
		listening(RDMA_PS_TCP, "127.0.0.9", SERVICE);
		listener = listening(RDMA_PS_UDP, "127.0.0.9", SERVICE);
	}
	AT(A) {
		expect_refusals(LOOPBACK, CONSUMER_REJECT, SIDR_REJECTED);
		expect_refusals("127.86.0.2", NOBODY_LISTENS, SIDR_UNSUPPORTED);
	}
	AT(B) NO_EVENT(listener);
}

CASE(unreachable_address_is_reported_at_once, LINKS("local"))
{
	/* These ranges are for documentation, and nothing is sent to them. */
	static const char *const hosts[] = {"192.0.2.77", "2001:db8::77"};

	for (size_t i = 0; i < COUNT(hosts); i++) {
		client = new_id(RDMA_PS_TCP);
		CHECK_FAILS(rdma_bind_addr(client, ip(hosts[i], 0)), -1, EADDRNOTAVAIL);
		CHECK_OK(rdma_resolve_addr(client, NULL, ip(hosts[i], SERVICE), 1));
		CHECK(readable(client->channel->fd, 0));
		CHECK_EQ(EVENT(client, ADDR_ERROR).status, -EHOSTUNREACH);
	}
}

CASE(unanswered_request_times_out, "asleep")
{
	listen_in();
	AT(B) listening(RDMA_PS_TCP, LOOPBACK, SERVICE);
	AT(A) {
		peer_stop();
		ask(LOOPBACK);
		/* Linux would take longer than this. */
		CHECK(readable(client->channel->fd, 68000));
		CHECK_EQ(EVENT(client, UNREACHABLE).status, -ETIMEDOUT);
		SAID("*the connection to 127.0.0.1 port 7471 timed out: the peer is stopped*");
		peer_resume();
	}
}

CASE(stopped_listener_answers_when_it_goes_on, LINKS("asleep"))
{
	AT(B) listener = listening(RDMA_PS_TCP, LOOPBACK, SERVICE);
	AT(A) {
		peer_stop();
		ask(LOOPBACK);
		sleep_us(250000);
		peer_resume();
	}
	AT(B) {
		CHECK_OK(rdma_accept(EVENT(listener, CONNECT_REQUEST).id, PARAM(.qp_num = 78)));
		NO_EVENT(listener);
	}
	AT(A) EVENT(client, CONNECT_RESPONSE);
}

CASE(full_backlog_delays_requests, ALONE)
{
	enum { CLIENTS = 5 };

	listener = bound(RDMA_PS_TCP, LOOPBACK, SERVICE);
	CHECK_OK(rdma_listen(listener, 2));
	for (int i = 0; i < CLIENTS; i++)
		CHECK_OK(rdma_connect(routed(RDMA_PS_TCP, ip(LOOPBACK, SERVICE)), PARAM(.qp_num = 100 + i)));
	settle();
	unsigned seen = 0;

	for (int i = 0; i < CLIENTS; i++)
		seen |= 1 << (EVENT(listener, CONNECT_REQUEST).conn.qp_num - 100);
	CHECK_EQ(seen, (1 << CLIENTS) - 1);
}

CASE(server_may_be_between_two_listeners, ALONE)
{
	ESTABLISH();
	CHECK_OK(rdma_destroy_id(listener));
	struct rdma_cm_id *next = bound(RDMA_PS_TCP, LOOPBACK, SERVICE);

	ask(LOOPBACK);
	CHECK_OK(rdma_listen(next, 0));
	CHECK_EQ(EVENT(next, CONNECT_REQUEST).conn.qp_num, 77);
}
