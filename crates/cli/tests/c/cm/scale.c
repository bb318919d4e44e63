/* Many connections, and many threads. */
#include <pthread.h>
#include <sys/resource.h>

#include "ids.h"

static void create_qp(struct rdma_cm_id *id)
{
	static _Thread_local struct ibv_cq *cq;

	cq = cq ?: MUST(ibv_create_cq(id->verbs, 1, NULL, NULL, 0));
	CHECK_OK(rdma_create_qp(id, NULL, &(struct ibv_qp_init_attr){
		.send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC}));
}

/* Takes every id on the channel through its life, until `count` have ended. */
static void serve(struct rdma_event_channel *channel, int count, struct rdma_cm_id **established)
{
	for (int connected = 0, ended = 0; ended < count;) {
		struct rdma_cm_event *event;

		CHECK_OK(rdma_get_cm_event(channel, &event));
		struct rdma_cm_event copy = *event;
		struct rdma_cm_id *id = copy.id;

		CHECK_OK(rdma_ack_cm_event(event));
		CHECK_OK(copy.status);
		switch (copy.event) {
		case RDMA_CM_EVENT_ADDR_RESOLVED:
			CHECK_OK(rdma_resolve_route(id, TIMEOUT_MS));
			break;
		case RDMA_CM_EVENT_ROUTE_RESOLVED:
			create_qp(id);
			CHECK_OK(rdma_connect(id, NULL));
			break;
		case RDMA_CM_EVENT_CONNECT_REQUEST:
			create_qp(id);
			CHECK_OK(rdma_accept(id, NULL));
			break;
		case RDMA_CM_EVENT_ESTABLISHED:
			if (!established)
				break;
			established[connected++] = id;
			for (int i = 0; connected == count && i < count; i++)
				CHECK_OK(rdma_disconnect(established[i]));
			break;
		default:
			CHECK_EQ(copy.event, RDMA_CM_EVENT_DISCONNECTED);
			rdma_destroy_ep(id);
			ended++;
		}
	}
}

/* Starts them all at once, and ends them when all are up. */
static void *connect_many(void *count)
{
	struct rdma_event_channel *channel = MUST(rdma_create_event_channel());
	struct rdma_cm_id *ids[(intptr_t)count];

	for (size_t i = 0; i < COUNT(ids); i++) {
		CHECK_OK(rdma_create_id(channel, &ids[i], NULL, RDMA_PS_TCP));
		CHECK_OK(rdma_resolve_addr(ids[i], NULL, ip(LOOPBACK, SERVICE), TIMEOUT_MS));
	}
	serve(channel, COUNT(ids), ids);
	return NULL;
}

CASE(twenty_thousand_connections_in_1024_descriptors, "asleep" NATIVE)
{
	enum { CONNECTIONS = 20000 };

	CHECK_OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){1024, 1024}));
	AT(B) listener = listening(RDMA_PS_TCP, LOOPBACK, SERVICE);
	if (here(A))
		connect_many((void *)CONNECTIONS);
	else
		serve(listener->channel, CONNECTIONS, NULL);
}

CASE(threads_connect_at_once, LINKS("local"))
{
	enum { EACH = 100 };
	pthread_t threads[4];

	listener = listening(RDMA_PS_TCP, LOOPBACK, SERVICE);
	for (size_t i = 0; i < COUNT(threads); i++)
		CHECK_OK(pthread_create(&threads[i], NULL, connect_many, (void *)EACH));
	serve(listener->channel, COUNT(threads) * EACH, NULL);
	for (size_t i = 0; i < COUNT(threads); i++)
		CHECK_OK(pthread_join(threads[i], NULL));
}
