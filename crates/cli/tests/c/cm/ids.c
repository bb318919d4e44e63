#include "ids.h"

#include <netdb.h>

struct rdma_cm_id *listener, *client, *server;

struct sockaddr *ip(const char *host, uint16_t port)
{
	static _Thread_local struct sockaddr_storage storages[4];
	static _Thread_local unsigned turn;
	struct sockaddr_in *address = (void *)&storages[turn++ % COUNT(storages)];
	struct addrinfo *found;

	CHECK_OK(getaddrinfo(host, NULL, &(struct addrinfo){.ai_flags = AI_NUMERICHOST}, &found));
	memcpy(address, found->ai_addr, found->ai_addrlen);
	freeaddrinfo(found);
	/* Both families have it in this place. */
	address->sin_port = htons(port);
	return (void *)address;
}

void check_address(const char *where, const struct sockaddr *address, const char *host, uint16_t port)
{
	size_t length = strchr(host, ':') ? sizeof(struct sockaddr_in6) : sizeof(struct sockaddr_in);

	if (!address || memcmp(address, ip(host, port), length))
		fail(where, "the address is not %s, port %d", host, port);
}

struct rdma_cm_event *take_event(const char *where, struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;

	if (!readable(channel->fd, PATIENCE_SECONDS * 1000))
		fail(where, "no %s came", rdma_event_str(type));
	CHECK_OK(rdma_get_cm_event(channel, &event));
	if (event->event != type)
		fail(where, "%s came with status %d, expected %s", rdma_event_str(event->event), event->status,
		     rdma_event_str(type));
	return event;
}

struct event next_event(const char *where, struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event = take_event(where, channel, type);
	struct event copy = {event->id, event->listen_id, event->status, event->param.conn, event->param.ud, {0}};

	if (copy.conn.private_data_len)
		memcpy(copy.data, copy.conn.private_data, copy.conn.private_data_len);
	CHECK_OK(rdma_ack_cm_event(event));
	return copy;
}

struct rdma_cm_id *new_id(enum rdma_port_space space)
{
	struct rdma_cm_id *id;

	CHECK_OK(rdma_create_id(MUST(rdma_create_event_channel()), &id, NULL, space));
	return id;
}

struct rdma_cm_id *bound(enum rdma_port_space space, const char *host, uint16_t port)
{
	struct rdma_cm_id *id = new_id(space);

	CHECK_OK(rdma_bind_addr(id, ip(host, port)));
	return id;
}

struct rdma_cm_id *listening(enum rdma_port_space space, const char *host, uint16_t port)
{
	struct rdma_cm_id *id = bound(space, host, port);

	CHECK_OK(rdma_listen(id, 0));
	return id;
}

void resolve(struct rdma_cm_id *id, struct sockaddr *address)
{
	CHECK_OK(rdma_resolve_addr(id, NULL, address, TIMEOUT_MS));
	CHECK(EVENT(id, ADDR_RESOLVED).id == id);
	CHECK_OK(rdma_resolve_route(id, TIMEOUT_MS));
	CHECK(EVENT(id, ROUTE_RESOLVED).id == id);
}

struct rdma_cm_id *routed(enum rdma_port_space space, struct sockaddr *address)
{
	struct rdma_cm_id *id = new_id(space);

	resolve(id, address);
	return id;
}

void prepare_ends(void)
{
	a = shared(sizeof *a);
	b = shared(sizeof *b);
	a->other = b;
	b->other = a;
}

struct ibv_qp_init_attr furnish(struct end *end, struct rdma_cm_id *id)
{
	end->options.type = id->qp_type;
	end->context = MUST(id->verbs);
	end->pd = MUST(id->pd);
	end->cq = MUST(ibv_create_cq(id->verbs, 128, NULL, NULL, 0));
	end->cap = (struct ibv_qp_cap){64, 64, MAX_SGE, MAX_SGE, MAX_INLINE};
	end->size = 64 * KIB;
	end->buffer = map_blank(end->size);
	end->mr = end_expose(end, end->buffer, end->size, FULL_ACCESS);
	return (struct ibv_qp_init_attr){.send_cq = end->cq, .recv_cq = end->cq, .cap = end->cap, .qp_type = id->qp_type};
}

void equip(struct end *end, struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr init = furnish(end, id);

	CHECK_OK(rdma_create_qp(id, NULL, &init));
	end->qp = id->qp;
	end->qpn = id->qp->qp_num;
}

void request(enum rdma_port_space space, const char *host, const char *target)
{
	prepare_ends();
	AT(B) listener = listening(space, host, SERVICE);
	AT(A) {
		equip(a, client = routed(space, ip(target, SERVICE)));
		CHECK_OK(rdma_connect(client, PARAM()));
	}
	AT(B) server = EVENT(listener, CONNECT_REQUEST).id;
}

void accept_request(void)
{
	AT(B) {
		equip(b, server);
		CHECK_OK(rdma_accept(server, PARAM()));
	}
	AT(A) CHECK_EQ(EVENT(client, ESTABLISHED).conn.qp_num, b->qpn);
	AT(B) CHECK(EVENT(server, ESTABLISHED).id == server);
}

enum { DATAGRAM = 100 };

void send_datagram(struct rdma_ud_param *to)
{
	struct request request;

	fill(a->buffer, DATAGRAM, 3);
	PREPARE(&request, a, SEND, DATAGRAM);
	request.wr.wr.ud.ah = MUST(ibv_create_ah(a->pd, &to->ah_attr));
	request.wr.wr.ud.remote_qpn = to->qp_num;
	request.wr.wr.ud.remote_qkey = to->qkey;
	CHECK_OK(submit(a, &request));
	EXPECT(a, 0, SUCCESS);
}

void expect_datagram(void)
{
	struct ibv_wc wc = NEXT_COMPLETION(b);

	CHECK_EQ(wc.status, IBV_WC_SUCCESS);
	CHECK_EQ(wc.byte_len, GRH_SIZE + DATAGRAM);
	CHECK_EQ(wc.src_qp, a->qpn);
	CHECK_PATTERN(b->buffer + GRH_SIZE, DATAGRAM, 3);
}
