/* An event channel's descriptor, and what goes with it when the channel is destroyed. */
#include <fcntl.h>
#include <malloc.h>
#include <poll.h>
#include <signal.h>
#include <unistd.h>

#include "blocked.h"
#include "footprint.h"
#include "ids.h"

static int readiness(struct rdma_cm_id *id)
{
	struct pollfd entry = {id->channel->fd, POLLIN | POLLOUT, 0};

	CHECK_THAT(poll(&entry, 1, 0), >=, 0);
	return entry.revents;
}

CASE(it_is_never_writable, ALONE)
{
	CHECK_EQ(readiness(client = new_id(RDMA_PS_TCP)), 0);
	CHECK_OK(rdma_resolve_addr(client, NULL, ip(HOST, SERVICE), TIMEOUT_MS));
	WAIT_UNTIL(readiness(client) == POLLIN);
	EVENT(client, ADDR_RESOLVED);
	CHECK_EQ(readiness(client), 0);
}

CASE(it_never_sends_sigio, ALONE)
{
	sigset_t signals;

	CHECK_OK(sigemptyset(&signals) || sigaddset(&signals, SIGIO) || sigprocmask(SIG_BLOCK, &signals, NULL));
	client = new_id(RDMA_PS_TCP);
	CHECK_OK(fcntl(client->channel->fd, F_SETOWN, getpid()));
	CHECK_OK(fcntl(client->channel->fd, F_SETFL, O_ASYNC));
	resolve(client, ip(HOST, SERVICE));
	CHECK_OK(sigpending(&signals) || sigismember(&signals, SIGIO));
}

CASE(destroying_a_channel_ends_its_ids, "local asleep" WIRED)
{
	static struct rdma_cm_id *unread;

	request(RDMA_PS_TCP, HOST, HOST);
	accept_request();
	AT(A) CHECK_OK(rdma_connect(unread = routed(RDMA_PS_TCP, ip(HOST, SERVICE)), PARAM(.qp_num = 801)));
	AT(B) {
		CHECK(readable(listener->channel->fd, PATIENCE_SECONDS * 1000));
		rdma_destroy_event_channel(listener->channel);
		listening(RDMA_PS_TCP, HOST, SERVICE);
		/* The QP is the context's. */
		CHECK_EQ(end_state(b), IBV_QPS_RTS);
		rdma_destroy_qp(server);
	}
	AT(A) {
		EVENT(client, DISCONNECTED);
		CHECK_EQ(EVENT(unread, REJECTED).status, CONSUMER_REJECT);
	}
}

static void abandon_ids(int rounds)
{
	for (int round = 0; round < rounds; round++) {
		listener = listening(RDMA_PS_TCP, HOST, SERVICE);
		CHECK_OK(rdma_connect(client = routed(RDMA_PS_TCP, ip(HOST, SERVICE)), PARAM(.qp_num = 900 + round)));
		CHECK(readable(listener->channel->fd, PATIENCE_SECONDS * 1000));
		rdma_destroy_event_channel(listener->channel);
		EVENT(client, REJECTED);
		rdma_destroy_event_channel(client->channel);
	}
}

static struct rdma_event_channel *channel;

CASE(channels_with_live_ids_leak_only_the_structures_of_those, ALONE NATIVE)
{
	enum { ROUNDS = 300, IDS = 2 * ROUNDS };

	abandon_ids(1);
	/* The latest destroyed objects stay in a quarantine of fixed size, which this fills. */
	channel = MUST(rdma_create_event_channel());
	for (int i = 0; i < 1024; i++) {
		CHECK_OK(rdma_create_id(channel, &client, NULL, RDMA_PS_TCP));
		CHECK_OK(rdma_destroy_id(client));
	}
	size_t descriptors_before = descriptors(), heap_before = mallinfo2().uordblks;

	abandon_ids(ROUNDS);
	CHECK_DESCRIPTORS(descriptors_before);
	WAIT_UNTIL(mallinfo2().uordblks < heap_before + IDS * KIB);
}

static int get_event(void) { return rdma_get_cm_event(channel, &(struct rdma_cm_event *){NULL}); }

/* As rping does, whose thread exits the process if the call fails. */
CASE(thread_goes_on_waiting_at_a_destroyed_channel, ALONE)
{
	struct call call;
	void *result;

	channel = MUST(rdma_create_event_channel());
	start_blocked(&call, get_event);
	/* Memcheck may take that long to start the thread. */
	sleep_us(500000);
	rdma_destroy_event_channel(channel);
	settle();
	CHECK(!call.returned);
	CHECK_OK(pthread_cancel(call.thread));
	CHECK_OK(pthread_join(call.thread, &result));
	CHECK(result == PTHREAD_CANCELED);
}
