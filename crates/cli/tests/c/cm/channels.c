/* Waiting for events, acknowledging them, moving ids, and fork. */
#include <dlfcn.h>

#include "blocked.h"
#include "ids.h"

static int get_event(void) { return rdma_get_cm_event(listener->channel, &(struct rdma_cm_event *){NULL}); }
static int get_request(void) { return rdma_get_request(server, &client); }

CASE(wait_follows_the_descriptor_signals_and_cancellation, ALONE)
{
	listener = new_id(RDMA_PS_TCP);
	set_nonblocking(listener->channel->fd, true);
	CHECK_FAILS(get_event(), -1, EAGAIN);
	set_nonblocking(listener->channel->fd, false);
	check_interruptible(get_event);
	check_cancellable(get_event);
	resolve(listener, ip(LOOPBACK, SERVICE));

	CHECK_OK(rdma_create_id(NULL, &server, NULL, RDMA_PS_TCP));
	CHECK_OK(rdma_listen(server, 0));
	check_interruptible(get_request);
	check_cancellable(get_request);
	CHECK_OK(rdma_destroy_id(server));
}

static struct rdma_event_channel *other;

static int destroy(void) { return rdma_destroy_id(client); }
static int migrate(void) { return rdma_migrate_id(client, other); }

CASE(migration_and_destruction_wait_for_the_acknowledgement, ALONE)
{
	struct rdma_cm_event *event;
	struct call call;

	other = MUST(rdma_create_event_channel());
	CHECK_OK(rdma_resolve_addr(client = new_id(RDMA_PS_TCP), NULL, ip(LOOPBACK, SERVICE), TIMEOUT_MS));
	event = TAKE(client->channel, ADDR_RESOLVED);
	CHECK_OK(rdma_resolve_route(client, TIMEOUT_MS));
	start_blocked(&call, migrate);
	CHECK_OK(rdma_ack_cm_event(event));
	CHECK_OK(finish(&call));
	CHECK(client->channel == other);

	event = TAKE(other, ROUTE_RESOLVED);
	start_blocked(&call, destroy);
	CHECK_OK(rdma_ack_cm_event(event));
	CHECK_OK(finish(&call));
}

CASE(request_has_the_context_and_channel_of_its_listener, ALONE)
{
	listener = listening(RDMA_PS_TCP, LOOPBACK, SERVICE);
	listener->context = &other;
	CHECK_OK(rdma_connect(client = routed(RDMA_PS_TCP, ip(LOOPBACK, SERVICE)), PARAM()));
	WAIT_UNTIL(readable(listener->channel->fd, 100));
	CHECK_OK(rdma_migrate_id(listener, other = MUST(rdma_create_event_channel())));

	struct rdma_cm_event *event = TAKE(other, CONNECT_REQUEST);

	CHECK(event->id->context == &other && event->id->channel == other);
	/* The event counts against the listener, so this does not wait. */
	CHECK_OK(rdma_destroy_id(event->id));
	CHECK_OK(rdma_ack_cm_event(event));
	CHECK_EQ(EVENT(client, REJECTED).status, CONSUMER_REJECT);
}

/* Older headers lack these. */
enum { ADDRINFO_RESOLVED = 16, ADDRINFO_ERROR, USER };
#define NEWER(name, ...) ((int (*)(struct rdma_cm_id *, __VA_ARGS__))MUST(dlvsym(RTLD_DEFAULT, #name, "RDMACM_1.4")))

CASE(program_writes_an_event, ALONE)
{
	__auto_type write_event = NEWER(rdma_write_cm_event, int, int, uint64_t);
	uint64_t argument;

	client = new_id(RDMA_PS_TCP);
	CHECK_FAILS(write_event(client, RDMA_CM_EVENT_ESTABLISHED, 0, 0), -1, EINVAL);
	CHECK_OK(write_event(client, USER, -5, 0xfedcba9876543210));

	struct rdma_cm_event *event = take_event(HERE, client->channel, (int)USER);

	memcpy(&argument, &event->param, sizeof argument);
	CHECK(event->id == client && event->status == -5 && argument == 0xfedcba9876543210);
}

CASE(name_is_resolved_in_the_background, ALONE)
{
	__auto_type start = NEWER(rdma_resolve_addrinfo, const char *, const char *, struct rdma_addrinfo *);
	__auto_type query = NEWER(rdma_query_addrinfo, struct rdma_addrinfo **);
	struct rdma_addrinfo hints = {.ai_flags = RAI_NUMERICHOST}, *info;

	client = new_id(RDMA_PS_TCP);
	CHECK_OK(start(client, "not a number", "7471", &hints));
	CHECK_THAT(next_event(HERE, client->channel, (int)ADDRINFO_ERROR).status, <, 0);
	CHECK_EQ(query(client, &info), -1);
	CHECK_OK(start(client, LOOPBACK, "7471", &hints));
	next_event(HERE, client->channel, (int)ADDRINFO_RESOLVED);
	CHECK_OK(query(client, &info));
	CHECK_ADDRESS(info->ai_dst_addr, LOOPBACK, SERVICE);
	rdma_freeaddrinfo(info);
	CHECK_OK(start(client, LOOPBACK, "7471", &hints));
	CHECK_OK(rdma_destroy_id(client));
}

static void clean_up_and_connect(void)
{
	struct rdma_event_channel *channel = client->channel;

	CHECK_FAILS(rdma_disconnect(server), -1, EIO);
	rdma_destroy_qp(client);
	CHECK_OK(rdma_destroy_id(client));
	CHECK_OK(rdma_destroy_id(listener));
	rdma_destroy_event_channel(channel);

	equip(&(struct end){0}, client = routed(RDMA_PS_TCP, ip(LOOPBACK, SERVICE)));
	CHECK_OK(rdma_connect(client, NULL));
	EVENT(client, ESTABLISHED);
}

CASE(forked_child_starts_afresh_and_leaves_the_parent_alone, LINKS("local"))
{
	ESTABLISH();
	pid_t child = spawn(clean_up_and_connect);
	struct rdma_cm_id *id = EVENT(listener, CONNECT_REQUEST).id;

	equip(&(struct end){0}, id);
	CHECK_OK(rdma_accept(id, NULL));
	CHECK(EVENT(id, ESTABLISHED).id == id);
	CHECK(EVENT(id, DISCONNECTED).id == id);
	CHECK_OK(wait_status(child));
	NO_EVENT(client);
	check_traffic();
}
