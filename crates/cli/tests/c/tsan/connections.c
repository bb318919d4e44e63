/* Threads that hand data to each other through librdmacm, with no lock of their own. */
#include <arpa/inet.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <rdma/rsocket.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "case.h"

static struct sockaddr_in address;

/* RDMA_ADDR lets the cases run on other adapters, for comparison. */
static struct sockaddr *service(void)
{
	address = (struct sockaddr_in){AF_INET, htons(7471), {inet_addr(getenv("RDMA_ADDR") ?: "127.0.0.1")}, {0}};
	return (struct sockaddr *)&address;
}

static struct rdma_event_channel *channel;
/* Relaxed, so that it orders nothing. */
static atomic_bool has_event;

static void *handle_event(__attribute__((unused)) void *argument)
{
	struct rdma_cm_event *event;

	CHECK_OK(rdma_get_cm_event(channel, &event));
	atomic_store_explicit(&has_event, true, memory_order_relaxed);
	CHECK_EQ(event->event, RDMA_CM_EVENT_ADDR_RESOLVED);
	++*(int *)event->id->context;
	CHECK_OK(rdma_ack_cm_event(event));
	return NULL;
}

CASE(an_event_and_its_acknowledgement_order_threads, ALONE NATIVE)
{
	struct rdma_cm_id *id;
	pthread_t thread;
	int note;

	channel = MUST(rdma_create_event_channel());
	CHECK_OK(pthread_create(&thread, NULL, handle_event, NULL));
	CHECK_OK(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	note = 1;
	id->context = &note;
	CHECK_OK(rdma_resolve_addr(id, NULL, service(), 2000));
	WAIT_UNTIL(atomic_load_explicit(&has_event, memory_order_relaxed));
	CHECK_OK(rdma_destroy_id(id));
	CHECK_EQ(note, 2);
	CHECK_OK(pthread_join(thread, NULL));
	rdma_destroy_event_channel(channel);
}

static int listener;

static void *serve(__attribute__((unused)) void *argument)
{
	int connection = raccept(listener, NULL, NULL), *note;

	CHECK_EQ(rrecv(connection, &note, sizeof note, MSG_WAITALL), sizeof note);
	++*note;
	CHECK_EQ(rsend(connection, "", 1, 0), 1);
	CHECK_OK(rclose(connection));
	return NULL;
}

CASE(a_socket_orders_threads, ALONE NATIVE)
{
	int client = rsocket(AF_INET, SOCK_STREAM, 0), note, *pointer = &note;
	pthread_t thread;
	char answer;

	listener = rsocket(AF_INET, SOCK_STREAM, 0);
	CHECK_OK(rbind(listener, service(), sizeof address));
	CHECK_OK(rlisten(listener, 1));
	CHECK_OK(pthread_create(&thread, NULL, serve, NULL));
	CHECK_OK(rconnect(client, service(), sizeof address));
	note = 1;
	CHECK_EQ(rsend(client, &pointer, sizeof pointer, 0), sizeof pointer);
	CHECK_EQ(rrecv(client, &answer, 1, 0), 1);
	CHECK_EQ(note, 2);
	CHECK_OK(rclose(client));
	CHECK_OK(pthread_join(thread, NULL));
}
