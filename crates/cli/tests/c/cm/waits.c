/* Calls that block with Linux, and so must block here. */
#include "blocked.h"
#include "ids.h"

#define GROUP ip("239.77.0.1", 0)

static struct rdma_cm_id *synchronous(enum rdma_port_space space)
{
	struct rdma_cm_id *id;

	CHECK_OK(rdma_create_id(NULL, &id, NULL, space));
	CHECK_OK(rdma_resolve_addr(id, NULL, ip(HOST, SERVICE), TIMEOUT_MS));
	CHECK_OK(rdma_resolve_route(id, TIMEOUT_MS));
	return id;
}

static int leave(void) { return rdma_leave_multicast(client, GROUP); }

CASE(leaving_a_group_waits_for_the_acknowledgement, ALONE)
{
	struct call call;

	CHECK_OK(rdma_join_multicast(client = bound(RDMA_PS_UDP, HOST, 0), GROUP, NULL));
	struct rdma_cm_event *event = TAKE(client->channel, MULTICAST_JOIN);

	start_blocked(&call, leave);
	CHECK_OK(rdma_ack_cm_event(event));
	CHECK_OK(finish(&call));
}

static int destroy_listener(void) { return rdma_destroy_id(listener); }

CASE(synchronous_listener_outlives_a_request_that_is_not_answered, ALONE)
{
	struct call call;

	CHECK_OK(rdma_create_id(NULL, &listener, NULL, RDMA_PS_TCP));
	CHECK_OK(rdma_bind_addr(listener, ip(HOST, SERVICE)));
	CHECK_OK(rdma_listen(listener, 0));
	CHECK_OK(rdma_connect(routed(RDMA_PS_TCP, ip(HOST, SERVICE)), PARAM(.qp_num = 701)));
	CHECK_OK(rdma_get_request(listener, &server));
	start_blocked(&call, destroy_listener);
	CHECK_OK(rdma_destroy_id(server));
	CHECK_OK(finish(&call));
}

static int disconnect(void) { return rdma_disconnect(client); }

CASE(synchronous_disconnect_waits_for_an_event_that_may_never_come, ALONE)
{
	CHECK_FAILS(rdma_connect(client = synchronous(RDMA_PS_TCP), PARAM(.qp_num = 702)), -1, ECONNREFUSED);
	check_interruptible(disconnect);
}

static int connect_client(void) { return rdma_connect(client, NULL); }

CASE(refused_datagram_service_gives_its_status_as_errno, ALONE)
{
	enum { SIDR_REJECTED = 2 };
	struct call call;

	listener = listening(RDMA_PS_UDP, HOST, SERVICE);
	equip(&(struct end){0}, client = synchronous(RDMA_PS_UDP));
	start_blocked(&call, connect_client);
	CHECK_OK(rdma_reject(EVENT(listener, CONNECT_REQUEST).id, NULL, 0));
	CHECK(finish(&call) == -1 && call.error == SIDR_REJECTED);
}

CASE(backlog_of_zero_is_1024, ALONE NATIVE)
{
	enum { BACKLOG = 1024, CLIENTS = BACKLOG + 20 };
	struct rdma_event_channel *clients = MUST(rdma_create_event_channel());
	int rejected = 0;

	listener = listening(RDMA_PS_TCP, HOST, SERVICE);
	for (int i = 0; i < CLIENTS; i++) {
		CHECK_OK(rdma_create_id(clients, &client, NULL, RDMA_PS_TCP));
		resolve(client, ip(HOST, SERVICE));
		CHECK_OK(rdma_connect(client, PARAM(.qp_num = 1000 + i)));
	}
	settle();
	/* It rejects the requests that it holds. The others find nobody when they try again. */
	CHECK_OK(rdma_destroy_id(listener));
	for (int i = 0; i < CLIENTS; i++)
		rejected += next_event(HERE, clients, RDMA_CM_EVENT_REJECTED).status == CONSUMER_REJECT;
	CHECK_THAT(rejected, <=, BACKLOG);
	CHECK_THAT(rejected, >, BACKLOG / 2);
}
