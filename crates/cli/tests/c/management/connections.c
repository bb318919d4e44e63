/* The connection manager's messages, while MADs change the subnet. The server is on soft1. */
#include <arpa/inet.h>
#include <rdma/rdma_cma.h>

#include "mad.h"
#include "said.h"

enum { SERVER_ON_SWITCH = 2, POLLING = 2, DISABLED = 3, TIMEOUT_MS = 2000 };

static void set_physical_state(int state)
{
	uint8_t info[UMAD_LEN_SMP_DATA] = {[33] = state << 4};

	smp(1, UMAD_METHOD_SET, UMAD_SM_ATTR_PORT_INFO, SERVER_ON_SWITCH, info);
}

static struct rdma_cm_id *event_on(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;

	CHECK(readable(channel->fd, FOREVER));
	CHECK_OK(rdma_get_cm_event(channel, &event));
	CHECK_EQ(event->event, type);
	struct rdma_cm_id *id = event->id;

	CHECK_OK(rdma_ack_cm_event(event));
	return id;
}

CASE(a_disconnection_waits_for_a_dead_link, "local+two_devices")
{
	struct sockaddr_in address = {AF_INET, htons(7471), {inet_addr("127.86.0.2")}, {0}};
	struct rdma_event_channel *clients = MUST(rdma_create_event_channel()), *servers = MUST(rdma_create_event_channel());
	struct rdma_cm_id *client, *listener;

	listen_in();
	CHECK_OK(rdma_create_id(servers, &listener, NULL, RDMA_PS_TCP));
	CHECK_OK(rdma_bind_addr(listener, (void *)&address));
	CHECK_OK(rdma_listen(listener, 0));
	CHECK_OK(rdma_create_id(clients, &client, NULL, RDMA_PS_TCP));
	CHECK_OK(rdma_resolve_addr(client, (void *)&(struct sockaddr_in){AF_INET, 0, {inet_addr("127.86.0.1")}, {0}},
				   (void *)&address, TIMEOUT_MS));
	CHECK_OK(rdma_resolve_route(event_on(clients, RDMA_CM_EVENT_ADDR_RESOLVED), TIMEOUT_MS));
	CHECK_OK(rdma_connect(event_on(clients, RDMA_CM_EVENT_ROUTE_RESOLVED), &(struct rdma_conn_param){.qp_num = 5}));
	CHECK_OK(rdma_accept(event_on(servers, RDMA_CM_EVENT_CONNECT_REQUEST), &(struct rdma_conn_param){.qp_num = 6}));
	CHECK_OK(rdma_establish(event_on(clients, RDMA_CM_EVENT_CONNECT_RESPONSE)));
	event_on(servers, RDMA_CM_EVENT_ESTABLISHED);

	set_physical_state(DISABLED);
	CHECK_OK(rdma_destroy_id(client));
	/* Long enough for it to be sent again. */
	CHECK(!readable(servers->fd, 300));
	SAID("*a connection manager's message was lost: *");
	set_physical_state(POLLING);
	event_on(servers, RDMA_CM_EVENT_DISCONNECTED);
}
