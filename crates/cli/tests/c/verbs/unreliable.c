/* What is particular to UD and UC: headers, and messages that are dropped in silence. */
#include <string.h>

#include "work.h"

CASE(datagram_with_the_wrong_qkey_is_dropped, PAIRED WIRED)
{
	struct request request;

	CONNECT(.type = IBV_QPT_UD);
	AT(B) RECEIVE(b, 1, 0, KIB);
	AT(A) {
		PREPARE(&request, a, SEND, 8);
		request.wr.wr.ud.remote_qkey = QKEY + 1;
		CHECK_OK(submit(a, &request));
		EXPECT(a, 0, SUCCESS);
		PERFORM(a, SUCCESS, SEND, 9);
	}
	AT(B) CHECK_EQ(EXPECT(b, 1, SUCCESS).byte_len, GRH_SIZE + 9);
}

CASE(datagram_needs_room_for_the_grh, PAIRED WIRED)
{
	CONNECT(.type = IBV_QPT_UD);
	AT(B) RECEIVE(b, 1, 0, GRH_SIZE + 99);
	AT(A) {
		fill(a->buffer, 100, 1);
		PERFORM(a, SUCCESS, SEND, 100);
	}
	AT(B) {
		EXPECT(b, 1, LOC_LEN_ERR);
		CHECK_BLANK(b->buffer + GRH_SIZE + 99, KIB);
	}
}

CASE(datagram_above_the_mtu_fails, "asleep")
{
	CONNECT(.type = IBV_QPT_UD);
	AT(A) PERFORM(a, LOC_LEN_ERR, SEND, (128 << a->port.active_mtu) + 1);
}

static void answer_a_datagram(bool global)
{
	CONNECT(.type = IBV_QPT_UD, .global = global);
	AT(B) RECEIVE(b, 1, 0, KIB);
	AT(A) {
		PERFORM(a, SUCCESS, SEND, 8);
		RECEIVE(a, 2, 0, KIB);
	}
	AT(B) {
		struct ibv_wc wc = EXPECT(b, 1, SUCCESS);
		struct ibv_grh *grh = (struct ibv_grh *)b->buffer;

		CHECK_EQ(wc.wc_flags & IBV_WC_GRH, global ? IBV_WC_GRH : 0);
		if (b->port.link_layer == IBV_LINK_LAYER_INFINIBAND) {
			CHECK_EQ(wc.slid, a->lid);
			CHECK(!global || !memcmp(&grh->sgid, &a->gid, sizeof a->gid));
		}
		CHECK_OK(ibv_destroy_ah(b->ah));
		b->ah = MUST(ibv_create_ah_from_wc(b->pd, &wc, grh, PORT));
		PERFORM(b, SUCCESS, SEND, 8);
	}
	AT(A) CHECK_EQ(EXPECT(a, 2, SUCCESS).src_qp, b->qpn);
}

CASE(datagram_tells_where_to_answer, PAIRED) { answer_a_datagram(false); }
CASE(global_datagram_tells_where_to_answer, "asleep asleep+ethernet" WIRED) { answer_a_datagram(true); }

static void send_without_a_receive(enum ibv_qp_type type)
{
	CONNECT(.type = type);
	AT(A) PERFORM(a, SUCCESS, SEND, 8);
	AT(B) EXPECT_NOTHING(b);
	check_traffic();
}

CASE(ud_send_without_a_receive_is_dropped, PAIRED WIRED) { send_without_a_receive(IBV_QPT_UD); }
CASE(uc_send_without_a_receive_is_dropped, PAIRED WIRED) { send_without_a_receive(IBV_QPT_UC); }

CASE(uc_write_with_a_wrong_rkey_is_dropped, PAIRED WIRED)
{
	CONNECT(.type = IBV_QPT_UC);
	AT(A) {
		b->window.rkey ^= 0x40000001;
		fill(a->buffer, 8, 1);
		PERFORM(a, SUCCESS, WRITE, 8);
	}
	AT(B) {
		settle();
		CHECK_UNTOUCHED(b);
	}
}

CASE(sends_to_a_dead_process_succeed, APART WIRED)
{
	CONNECT(.type = IBV_QPT_UD);
	check_traffic();
	AT(A) {
		peer_kill();
		for (int i = 0; i < 1000; i++)
			PERFORM(a, SUCCESS, SEND, KIB);
	}
}

/* B has posted more receives than a link holds messages, and A has never sent to it. */
static void send_to_a_stopped_process(enum ibv_qp_type type, size_t length, bool leaves)
{
	enum { SENDS = 5000, RECEIVES = 1000 };
	size_t header = type == IBV_QPT_UD ? GRH_SIZE : 0, slot = header + length;

	CONNECT(.type = type, .depth = RECEIVES, .size = RECEIVES * slot);
	AT(B) for (int i = 0; i < RECEIVES; i++)
		RECEIVE(b, i, i * slot, slot);
	AT(A) {
		double start = now();

		for (int i = 0; i < SENDS; i++) {
			fill(a->buffer, length, i);
			PERFORM(a, SUCCESS, SEND, length, .id = i);
		}
		/* Waiting for the receiver would take 3 seconds or more. */
		CHECK(now() - start < 2.5);
		if (leaves)
			end_close(a);
	}
	AT(B) for (int i = 0; i < RECEIVES; i++) {
		CHECK_EQ(EXPECT(b, i, SUCCESS).byte_len, slot);
		CHECK_PATTERN(b->buffer + i * slot + header, length, i);
	}
}

#define STOPPED "stopped+exclusive stopped+seccomp+undumpable+exclusive" NATIVE

CASE(ud_sends_do_not_wait_for_a_stopped_process, STOPPED) { send_to_a_stopped_process(IBV_QPT_UD, KIB, false); }
CASE(uc_sends_do_not_wait_for_a_stopped_process, STOPPED) { send_to_a_stopped_process(IBV_QPT_UC, 4 * KIB, false); }
CASE(sends_to_a_stopped_process_outlive_their_sender, STOPPED) { send_to_a_stopped_process(IBV_QPT_UD, KIB, true); }
