/* The connection manager's refusals, failures and hangs. */
#include <arpa/inet.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <stdlib.h>
#include <string.h>

#include "said.h"

enum { SERVICE = 7471, TIMEOUT_MS = 2000 };

#define ADDRESS(host) ((struct sockaddr *)&(struct sockaddr_in){AF_INET, htons(SERVICE), {inet_addr(host)}, {0}})
#define LOOPBACK ADDRESS("127.0.0.1")

static struct rdma_conn_param param = {.qp_num = 0x1234};

static struct rdma_cm_id *new_id(enum rdma_port_space space)
{
	struct rdma_cm_id *id;

	CHECK_OK(rdma_create_id(MUST(rdma_create_event_channel()), &id, NULL, space));
	return id;
}

static struct rdma_cm_event *take(struct rdma_cm_id *id, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;

	CHECK_OK(rdma_get_cm_event(id->channel, &event));
	CHECK_EQ(event->event, type);
	return event;
}

#define EVENT(id, type) CHECK_OK(rdma_ack_cm_event(take(id, RDMA_CM_EVENT_##type)))

static struct rdma_cm_id *listening(void)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);

	CHECK_OK(rdma_bind_addr(id, LOOPBACK));
	CHECK_OK(rdma_listen(id, 0));
	return id;
}

static struct rdma_cm_id *connecting(enum rdma_port_space space)
{
	struct rdma_cm_id *id = new_id(space);

	CHECK_OK(rdma_resolve_addr(id, NULL, LOOPBACK, TIMEOUT_MS));
	EVENT(id, ADDR_RESOLVED);
	CHECK_OK(rdma_resolve_route(id, TIMEOUT_MS));
	EVENT(id, ROUTE_RESOLVED);
	CHECK_OK(rdma_connect(id, &param));
	return id;
}

CASE(nobody_listens_for_datagrams, ALONE)
{
	listen_in();
	EVENT(connecting(RDMA_PS_UDP), UNREACHABLE);
	SAID("*was refused: nobody listens there;*");
}

CASE(addresses_and_order, ALONE)
{
	listen_in();
	struct rdma_cm_id *listener = listening(), *id = new_id(RDMA_PS_TCP);

	CHECK_FAILS(rdma_bind_addr(id, LOOPBACK), -1, EADDRINUSE);
	SAID("*rdma_bind_addr failed with EADDRINUSE: another id on the fabric has the port of 127.0.0.1:7471;*");
	CHECK_FAILS(rdma_bind_addr(id, ADDRESS("192.0.2.1")), -1, EADDRNOTAVAIL);
	SAID("*EADDRNOTAVAIL: 192.0.2.1:7471 is not an address of this host*");
	CHECK_FAILS(rdma_resolve_route(id, TIMEOUT_MS), -1, EINVAL);
	SAID("*rdma_resolve_route failed with EINVAL: *after RDMA_CM_EVENT_ADDR_RESOLVED");
	CHECK_FAILS(rdma_accept(listener, &param), -1, EINVAL);
	SAID("*rdma_accept failed with EINVAL: *on the new id of an RDMA_CM_EVENT_CONNECT_REQUEST*");
	CHECK_OK(rdma_resolve_addr(id, NULL, ADDRESS("192.0.2.1"), TIMEOUT_MS));
	EVENT(id, ADDR_ERROR);
	SAID("*cannot resolve 192.0.2.1*");
	SAID_LINES(5);
}

static void be_rejected(void)
{
	struct rdma_cm_id *listener = listening(), *client = connecting(RDMA_PS_TCP);

	CHECK_OK(rdma_reject(take(listener, RDMA_CM_EVENT_CONNECT_REQUEST)->id, NULL, 0));
	EVENT(client, REJECTED);
}

static void be_rejected_and_fail(void)
{
	be_rejected();
	exit(1);
}

CASE(a_deliberate_rejection_is_told_only_if_the_program_gives_up, ALONE)
{
	listen_in();
	CHECK_OK(wait_status(spawn(be_rejected)));
	SAID_LINES(0);
	CHECK(wait_status(spawn(be_rejected_and_fail)));
	SAID("*was refused: the peer called rdma_reject*");
}

/* As libfabric does when two ranks connect to each other at once. */
CASE(rejecting_a_peer_that_has_given_up_is_no_mistake, ALONE)
{
	listen_in();
	struct rdma_cm_id *listener = listening(), *client = connecting(RDMA_PS_TCP);
	struct rdma_cm_id *request = take(listener, RDMA_CM_EVENT_CONNECT_REQUEST)->id;

	CHECK_OK(rdma_destroy_id(client));
	WAIT_UNTIL(rdma_init_qp_attr(request, &(struct ibv_qp_attr){.qp_state = IBV_QPS_INIT}, &(int){0}));
	CHECK_FAILS(rdma_accept(request, &param), -1, EINVAL);
	CHECK_FAILS(rdma_reject(request, NULL, 0), -1, EINVAL);
	SAID_LINES(0);
}

CASE(a_disconnect_that_came_too_early, ALONE)
{
	listen_in();
	struct rdma_cm_id *listener = listening(), *client = connecting(RDMA_PS_TCP);
	struct rdma_cm_id *request = take(listener, RDMA_CM_EVENT_CONNECT_REQUEST)->id;

	CHECK_OK(rdma_accept(request, &(struct rdma_conn_param){.qp_num = 0x1235}));
	CHECK_OK(rdma_disconnect(request));
	EVENT(client, CONNECT_RESPONSE);
	CHECK_OK(rdma_establish(client));
	SAID("*is still up: rdma_disconnect came before RDMA_CM_EVENT_ESTABLISHED*");
}

static void *disconnect(void *id)
{
	fail(HERE, "rdma_disconnect returned %d", rdma_disconnect(id));
}

CASE(a_synchronous_disconnect_that_cannot_end, ALONE)
{
	pthread_t thread;

	listen_in();
	struct rdma_cm_id *id = connecting(RDMA_PS_TCP);

	EVENT(id, REJECTED);
	CHECK_OK(rdma_migrate_id(id, NULL));
	CHECK_OK(pthread_create(&thread, NULL, disconnect, id));
	SAID("*rdma_disconnect on an id without a channel will never return*");
	CHECK_OK(pthread_cancel(thread));
	CHECK_OK(pthread_join(thread, NULL));
}

CASE(an_id_that_has_outlived_its_channel, ALONE)
{
	listen_in();
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);

	rdma_destroy_event_channel(id->channel);
	CHECK_FAILS(rdma_listen(id, 0), -1, EBADF);
	SAID("*rdma_listen failed with EBADF: the id's event channel has been destroyed*");
	CHECK_OK(rdma_destroy_id(id));
}

static void *destroy(void *id)
{
	CHECK_OK(rdma_destroy_id(id));
	return NULL;
}

CASE(hangs, ALONE)
{
	pthread_t destroyer;

	listen_in();
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);

	CHECK_OK(rdma_resolve_addr(id, NULL, LOOPBACK, TIMEOUT_MS));
	struct rdma_cm_event *event = take(id, RDMA_CM_EVENT_ADDR_RESOLVED);

	CHECK_OK(pthread_create(&destroyer, NULL, destroy, id));
	listening();
	connecting(RDMA_PS_TCP);
	SAID("*rdma_destroy_id has waited for 3s: *call rdma_ack_cm_event*");
	SAID("*rdma_connect to 127.0.0.1:7471 has had no answer for 3s: *rdma_accept");
	CHECK_OK(rdma_ack_cm_event(event));
	CHECK_OK(pthread_join(destroyer, NULL));
}

CASE(status_shows_listeners_and_nothing_of_the_manager, ALONE)
{
	struct rdma_cm_id *listener = listening();
	char *text = softverbs("status").text;

	SHOWS(text, "  listens at 127.0.0.1:7471 (RC)");
	CHECK(!strstr(text, "QP") && !strstr(text, "CQ") && !strstr(text, "KEY"));
	CHECK_OK(rdma_destroy_id(listener));
	CHECK(!strstr(softverbs("status").text, "listens"));
}
