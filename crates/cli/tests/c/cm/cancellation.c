/* A thread may be cancelled in most calls of librdmacm. No lock may stay held then. */
#include <pthread.h>
#include <rdma/rsocket.h>
#include <unistd.h>

#include "ids.h"

static void (*action)(void);
/* The cancellation is pending from this call of the action on. Negative for none. */
static int calls_left;

static void next_call(void)
{
	if (!calls_left--)
		CHECK_OK(pthread_cancel(pthread_self()));
}

#define CALL(call) (next_call(), call)

static void *act(void *)
{
	action();
	return NULL;
}

static void cancel_before(int call)
{
	pthread_t thread;

	calls_left = call;
	CHECK_OK(pthread_create(&thread, NULL, act, NULL));
	CHECK_OK(pthread_join(thread, NULL));
	calls_left = -1;
}

static struct sockaddr_in address;

static void use_ids(void)
{
	struct ibv_qp_init_attr init = {.cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
	struct rdma_event_channel *channel = MUST(CALL(rdma_create_event_channel()));
	struct rdma_cm_id *id;

	CHECK_OK(CALL(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP)));
	CHECK_OK(CALL(rdma_bind_addr(id, (void *)&address)));
	CHECK_OK(CALL(rdma_create_qp(id, NULL, &init)));
	CALL(rdma_destroy_ep(id));
	CALL(rdma_destroy_event_channel(channel));
}

static void use_sockets(void)
{
	int fd = CALL(rsocket(AF_INET, SOCK_DGRAM, 0));

	CHECK_OK(CALL(rbind(fd, (void *)&address, sizeof address)));
	CHECK_OK(CALL(rclose(fd)));
}

static int first_cancelled;

static void cancel_and_repeat(void)
{
	cancel_before(first_cancelled);
	/* A lock that stayed held would hang this. */
	alarm(PATIENCE_SECONDS);
	action();
}

/* Each call in a new process, since the first to need the adapter does the most. */
static void check_each_call(void (*function)(void), int calls)
{
	memcpy(&address, ip(HOST, 0), sizeof address);
	action = function;
	for (first_cancelled = 0; first_cancelled < calls; first_cancelled++)
		CHECK_OK(wait_status(spawn(cancel_and_repeat)));
}

/* rdma-core's own library hangs in these two. */
CASE(ids_work_afterwards, ALONE) { check_each_call(use_ids, 6); }

CASE(sockets_work_afterwards, ALONE) { check_each_call(use_sockets, 3); }

static struct rdma_cm_event *event;
static bool has_returned;

static void acknowledge(void)
{
	next_call();
	rdma_event_str(event->event);
	rdma_get_src_port(event->id);
	has_returned = !rdma_ack_cm_event(event);
}

CASE(acknowledging_is_no_cancellation_point, ALONE)
{
	CHECK_OK(rdma_resolve_addr(client = new_id(RDMA_PS_TCP), NULL, ip(HOST, SERVICE), TIMEOUT_MS));
	event = TAKE(client->channel, ADDR_RESOLVED);
	action = acknowledge;
	cancel_before(0);
	CHECK(has_returned);
	CHECK_OK(rdma_destroy_id(client));
}
