/* Races with completions, their events, and what an adapter grants. */
#include <rdma/rdma_cma.h>
#include <stdlib.h>

#include "race.h"

RACE(reply_before_completion, "cq-order", CONNECT())
{
	AT(A) RECEIVE(a, 2, 64, 8);
	AT(B) RECEIVE(b, 1, 64, 8);
	if (here(A)) {
		POST(a, SEND, 8, .id = 1);
		uint64_t first = NEXT_COMPLETION(a).wr_id, second = NEXT_COMPLETION(a).wr_id;
		WRONG_IF(fixed ? first + second != 3 : first != 1);
	}
	if (here(B)) {
		EXPECT(b, 1, SUCCESS);
		PERFORM(b, SUCCESS, SEND, 8);
	}
}

/* The flushed receives are all in the CQ before the loop begins. */
RACE(short_batch, "cq-order", CONNECT())
{
	AT(B) {
		struct ibv_wc batch[4];
		int count, total = 0;

		for (int i = 0; i < 6; i++)
			RECEIVE(b, i, 0, 8);
		end_move(b, IBV_QPS_ERR);
		do
			total += count = ibv_poll_cq(b->cq, COUNT(batch), batch);
		while (fixed ? count > 0 : count == COUNT(batch));
		WRONG_IF(total != 6);
	}
	pair_reconnect();
}

static bool take_event(const struct end *end, int milliseconds)
{
	struct ibv_cq *cq;
	void *context;

	if (!readable(end->channel->fd, milliseconds))
		return false;
	CHECK_OK(ibv_get_cq_event(end->channel, &cq, &context));
	ibv_ack_cq_events(cq, 1);
	return true;
}

TIMED_RACE(poll_then_arm, "events", CONNECT(.channel = true))
{
	AT(B) RECEIVE(b, 1, 0, 8);
	AT(A) PERFORM(a, SUCCESS, SEND, 8);
	AT(B) {
		struct ibv_wc wc;

		while (take_event(b, 0)) {}
		while (!ibv_poll_cq(b->cq, 1, &wc)) {
			CHECK_OK(ibv_req_notify_cq(b->cq, 0));
			if (fixed && ibv_poll_cq(b->cq, 1, &wc))
				break;
			WRONG_IF(!take_event(b, fixed ? 1000 * PATIENCE_SECONDS : 30));
		}
	}
}

/* The first message is polled with no event, which may then come late. */
RACE(completion_for_each_event, "events", CONNECT(.channel = true))
{
	AT(B) {
		RECEIVE(b, 1, 0, 8);
		RECEIVE(b, 2, 8, 8);
	}
	AT(A) PERFORM(a, SUCCESS, SEND, 8);
	AT(B) {
		EXPECT(b, 1, SUCCESS);
		CHECK_OK(ibv_req_notify_cq(b->cq, 0));
		WRONG_IF(take_event(b, 0) && !fixed);
	}
	AT(A) PERFORM(a, SUCCESS, SEND, 8);
	AT(B) {
		EXPECT(b, 2, SUCCESS);
		take_event(b, 0);
	}
}

/* The loop of the manual page, which takes an event, arms and then polls all that there is. */
RACE(event_for_drained_queue, "events", CONNECT(.channel = true))
{
	AT(B) {
		RECEIVE(b, 1, 0, 8);
		RECEIVE(b, 2, 8, 8);
		CHECK_OK(ibv_req_notify_cq(b->cq, 0));
	}
	AT(A) for (int i = 0; i < 2; i++)
		PERFORM(a, SUCCESS, SEND, 8);
	AT(B) {
		CHECK(take_event(b, 1000 * PATIENCE_SECONDS));
		CHECK_OK(ibv_req_notify_cq(b->cq, 0));
		EXPECT(b, 1, SUCCESS);
		EXPECT(b, 2, SUCCESS);
		WRONG_IF(take_event(b, 0) && !fixed);
	}
}

static struct rdma_event_channel *events;

static struct rdma_cm_id *await(enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;
	bool is_it;

	do {
		CHECK_OK(rdma_get_cm_event(events, &event));
		id = event->id;
		is_it = event->event == type;
		CHECK_OK(rdma_ack_cm_event(event));
	} while (!is_it);
	return id;
}

static struct sockaddr_in *server_address(void)
{
	static struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = 0x2f1d};

	address.sin_addr.s_addr = htobe32(INADDR_LOOPBACK + !!getenv("SOFTVERBS_WIRE"));
	return &address;
}

static void start_listening(void)
{
	struct rdma_cm_id *listener;

	events = MUST(rdma_create_event_channel());
	AT(B) {
		CHECK_OK(rdma_create_id(events, &listener, NULL, RDMA_PS_TCP));
		CHECK_OK(rdma_bind_addr(listener, (struct sockaddr *)server_address()));
		CHECK_OK(rdma_listen(listener, 1));
	}
}

static void create_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attr = {.cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1};

	CHECK_OK(rdma_create_qp(id, NULL, &attr));
}

/* The server takes a message for a stranger's unless ESTABLISHED comes within two milliseconds. */
TIMED_RACE(data_before_established, "events", start_listening())
{
	struct rdma_cm_id *id = NULL;
	struct ibv_wc wc;

	if (here(A)) {
		struct ibv_send_wr send = {.opcode = SEND}, *bad;

		CHECK_OK(rdma_create_id(events, &id, NULL, RDMA_PS_TCP));
		CHECK_OK(rdma_resolve_addr(id, NULL, (struct sockaddr *)server_address(), 2000));
		await(RDMA_CM_EVENT_ADDR_RESOLVED);
		CHECK_OK(rdma_resolve_route(id, 2000));
		await(RDMA_CM_EVENT_ROUTE_RESOLVED);
		create_qp(id);
		CHECK_OK(rdma_connect(id, NULL));
		await(RDMA_CM_EVENT_ESTABLISHED);
		CHECK_OK(ibv_post_send(id->qp, &send, &bad));
		WAIT_UNTIL(ibv_poll_cq(id->send_cq, 1, &wc));
	}
	if (here(B)) {
		struct ibv_recv_wr receive = {0}, *bad;

		create_qp(id = await(RDMA_CM_EVENT_CONNECT_REQUEST));
		CHECK_OK(ibv_post_recv(id->qp, &receive, &bad));
		CHECK_OK(rdma_accept(id, NULL));
		WAIT_UNTIL(ibv_poll_cq(id->recv_cq, 1, &wc));
		WRONG_IF(!fixed && !readable(events->fd, 2));
		await(RDMA_CM_EVENT_ESTABLISHED);
	}
	meet();
	CHECK_OK(rdma_disconnect(id));
	await(RDMA_CM_EVENT_DISCONNECTED);
	rdma_destroy_qp(id);
	CHECK_OK(rdma_destroy_id(id));
}

RACE(rounded_sizes, "grants", OPEN())
{
	AT(A) {
		struct ibv_cq *cq = MUST(ibv_create_cq(a->context, fixed ? 5 : 4, NULL, NULL, 0));
		struct ibv_qp_init_attr attr = {
			.send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1, fixed ? 8 : 0}, .qp_type = IBV_QPT_RC};
		struct ibv_qp *qp = MUST(ibv_create_qp(a->pd, &attr));

		CHECK_EQ(cq->cqe < 5, attr.cap.max_inline_data < 8);
		WRONG_IF(cq->cqe < 5);
		CHECK_OK(ibv_destroy_qp(qp));
		CHECK_OK(ibv_destroy_cq(cq));
	}
}

RACE(opcode_of_flush, "failed-wc", CONNECT())
{
	AT(B) {
		RECEIVE(b, 7, 0, 8);
		end_move(b, IBV_QPS_ERR);
		struct ibv_wc wc = EXPECT(b, 7, WR_FLUSH_ERR);
		CHECK_EQ(wc.qp_num, b->qpn);
		WRONG_IF(!fixed && !(wc.opcode & IBV_WC_RECV));
	}
	pair_reconnect();
}
