/* A thread may be cancelled in most calls of librdmacm. No lock may stay held then. */
#include <pthread.h>
#include <rdma/rsocket.h>
#include <unistd.h>

#include "ids.h"

static int (*action)(void);

static void *act(__attribute__((unused)) void *argument)
{
	CHECK_OK(pthread_cancel(pthread_self()));
	action();
	pthread_testcancel();
	return NULL;
}

/* Runs the function as a new thread's first work, with a cancellation pending. */
static void cancel_in(int (*function)(void))
{
	pthread_t thread;

	action = function;
	CHECK_OK(pthread_create(&thread, NULL, act, NULL));
	CHECK_OK(pthread_join(thread, NULL));
}

static struct rdma_event_channel *channel;
static struct sockaddr_storage address;

static int use_ids(void)
{
	struct ibv_qp_init_attr init = {.cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
	struct rdma_cm_id *id;

	if (rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) || rdma_bind_addr(id, (void *)&address) ||
	    rdma_create_qp(id, NULL, &init))
		return -1;
	rdma_destroy_ep(id);
	return 0;
}

static int use_sockets(void)
{
	int fd = rsocket(AF_INET, SOCK_STREAM, 0);

	return fd < 0 || rbind(fd, (void *)&address, sizeof(struct sockaddr_in)) || rlisten(fd, 1) || rclose(fd);
}

static void check_usable_after_cancelling(int (*function)(void))
{
	memcpy(&address, ip(HOST, 0), sizeof(struct sockaddr_in));
	channel = MUST(rdma_create_event_channel());
	for (int round = 0; round < 2; round++) {
		cancel_in(function);
		/* A lock that stayed held would hang this. */
		alarm(PATIENCE_SECONDS);
		CHECK_OK(function());
	}
}

CASE(ids_work_afterwards, ALONE) { check_usable_after_cancelling(use_ids); }

/* rdma-core's own rsocket fails this. */
CASE(sockets_work_afterwards, ALONE) { check_usable_after_cancelling(use_sockets); }

static struct rdma_cm_event *event;
static bool has_returned;

static int acknowledge(void)
{
	rdma_event_str(event->event);
	rdma_get_src_port(event->id);
	has_returned = !rdma_ack_cm_event(event);
	return 0;
}

CASE(acknowledging_is_no_cancellation_point, ALONE)
{
	CHECK_OK(rdma_resolve_addr(client = new_id(RDMA_PS_TCP), NULL, ip(HOST, SERVICE), TIMEOUT_MS));
	event = TAKE(client->channel, ADDR_RESOLVED);
	cancel_in(acknowledge);
	CHECK(has_returned);
	CHECK_OK(rdma_destroy_id(client));
}
