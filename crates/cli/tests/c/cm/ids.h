/* Ids, their events, and connections between a client at A and a server at B. */
#pragma once

#include <rdma/rdma_cma.h>
#include <stdlib.h>
#include <string.h>

#include "work.h"

#define LINKS(peer) peer " " peer "+ethernet"
/* The two sides in one process and in two, on both link layers. */
#define EVERYWHERE LINKS("local") " " LINKS("asleep")

enum { SERVICE = 7471, TIMEOUT_MS = 2000 };
enum { NOBODY_LISTENS = 8, INVALID_LID = 13, CONSUMER_REJECT = 28 };

#define LOOPBACK "127.0.0.1"
/* B's address, also on the wire. RDMA_ADDR lets the cases run on other adapters, for comparison. */
#define HOST (getenv("RDMA_ADDR") ?: getenv("SOFTVERBS_WIRE") ? "127.0.0.2" : LOOPBACK)

/* These storages last for the next few calls. */
struct sockaddr *ip(const char *host, uint16_t port);
void check_address(const char *where, const struct sockaddr *, const char *host, uint16_t port);
#define CHECK_ADDRESS(address, host, port) check_address(HERE, address, host, port)

/* An event that is acknowledged already, with a copy of its private data. */
struct event {
	struct rdma_cm_id *id, *listener;
	int status;
	struct rdma_conn_param conn;
	struct rdma_ud_param ud;
	uint8_t data[256];
};

struct rdma_cm_event *take_event(const char *where, struct rdma_event_channel *, enum rdma_cm_event_type);
struct event next_event(const char *where, struct rdma_event_channel *, enum rdma_cm_event_type);
#define TAKE(channel, type) take_event(HERE, channel, RDMA_CM_EVENT_##type)
#define EVENT(id, type) next_event(HERE, (id)->channel, RDMA_CM_EVENT_##type)
#define NO_EVENT(id) (settle(), CHECK(!readable((id)->channel->fd, 0)))

/* Each of these ids has a channel of its own. */
struct rdma_cm_id *new_id(enum rdma_port_space);
struct rdma_cm_id *bound(enum rdma_port_space, const char *host, uint16_t port);
struct rdma_cm_id *listening(enum rdma_port_space, const char *host, uint16_t port);
struct rdma_cm_id *routed(enum rdma_port_space, struct sockaddr *);
void resolve(struct rdma_cm_id *, struct sockaddr *);

extern struct rdma_cm_id *listener, *client, *server;

/* Makes `a` and `b`, with nothing in them. Call it outside any step. */
void prepare_ends(void);
/* Gives the end a CQ and a buffer on the id's device, and returns what its QP needs. */
struct ibv_qp_init_attr furnish(struct end *, struct rdma_cm_id *);
/* The same, with a QP that the id manages. */
void equip(struct end *, struct rdma_cm_id *);

/* Lets the peer read and write. */
#define PARAM(...) (&(struct rdma_conn_param){.responder_resources = 4, .initiator_depth = 4, .retry_count = 7, .rnr_retry_count = 7, ##__VA_ARGS__})
#define SAYING(text) .private_data = text, .private_data_len = sizeof text

/* These take steps on both sides. B listens on `host`, and the request to `target` reaches it. */
void request(enum rdma_port_space, const char *host, const char *target);
void accept_request(void);
#define ESTABLISH() (request(RDMA_PS_TCP, LOOPBACK, LOOPBACK), accept_request())

/* Sends a datagram from `a`, which is to arrive at `b`. */
void send_datagram(struct rdma_ud_param *to);
void expect_datagram(void);
