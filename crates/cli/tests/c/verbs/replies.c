/* A request completes before the reply to it, as the acknowledgement is ahead of that on a cable. */
#include "work.h"

enum { ROUNDS = 3000, WINDOW = 8, REPLY = 1 << 30 };

static struct ibv_wc wait_for_completion(const struct end *end)
{
	struct ibv_wc wc;
	struct ibv_cq *cq;
	void *context;

	while (end->channel) {
		CHECK_OK(ibv_req_notify_cq(end->cq, 0));
		if (ibv_poll_cq(end->cq, 1, &wc))
			return wc;
		CHECK(readable(end->channel->fd, PATIENCE_SECONDS * 1000));
		CHECK_OK(ibv_get_cq_event(end->channel, &cq, &context));
		ibv_ack_cq_events(cq, 1);
	}
	return NEXT_COMPLETION(end);
}

/* Up to `window` requests are on their way at once, and B replies to each. */
static void converse(enum ibv_wr_opcode opcode, int window, bool sleeps)
{
	CONNECT(.channel = sleeps);
	for (int i = 0; i < WINDOW; i++) {
		AT(A) RECEIVE(a, REPLY, 0, 8);
		AT(B) RECEIVE(b, REPLY, 0, 8);
	}
	for (int posted = 0, completed = 0, replies = 0; here(A) && replies < ROUNDS;) {
		for (; posted < ROUNDS && posted < replies + window; posted++)
			POST(a, opcode, 8, .id = posted, .offset = KIB);
		/* Now and then, both have arrived before A looks. */
		if (replies % 100 == 0)
			sleep_us(1500);
		struct ibv_wc wc = wait_for_completion(a);

		CHECK_EQ(wc.status, IBV_WC_SUCCESS);
		if (wc.wr_id == REPLY) {
			CHECK_THAT(++replies, <=, completed);
			RECEIVE(a, REPLY, 0, 8);
		} else {
			CHECK_EQ(wc.wr_id, completed++);
		}
	}
	for (int sent = 0; here(B) && sent < ROUNDS;) {
		struct ibv_wc wc = wait_for_completion(b);

		CHECK_EQ(wc.status, IBV_WC_SUCCESS);
		if (wc.wr_id == REPLY) {
			RECEIVE(b, REPLY, 0, 8);
			POST(b, SEND, 8, .offset = KIB);
		} else {
			sent++;
		}
	}
}

#define TWO_PROCESSES "asleep asleep+seccomp+undumpable asleep+timed" WIRED NATIVE

CASE(in_a_ping_pong, TWO_PROCESSES) { converse(SEND, 1, false); }
CASE(in_a_ping_pong_of_sleepers, TWO_PROCESSES) { converse(SEND, 1, true); }
CASE(in_a_pipeline, TWO_PROCESSES) { converse(WRITE_IMM, WINDOW, false); }
CASE(in_a_pipeline_of_sleepers, TWO_PROCESSES) { converse(SEND, WINDOW, true); }
