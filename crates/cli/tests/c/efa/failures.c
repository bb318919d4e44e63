/* An SRD request fails alone, with EFA's status, and with an explanation. */
#include <stdlib.h>
#include <string.h>

#include "srd.h"

#define FAILS_WITH(status, code) CHECK_EQ(EXPECT(a, 0, status).vendor_err, code)

static void check_both_still_work(void)
{
	AT(B) RECEIVE(b, 1, 0, 8);
	AT(A) {
		SRD_POST(a, SEND, 8, .id = 2);
		EXPECT(a, 2, SUCCESS);
		CHECK_EQ(end_state(a), IBV_QPS_RTS);
	}
	AT(B) {
		EXPECT(b, 1, SUCCESS);
		CHECK_EQ(end_state(b), IBV_QPS_RTS);
	}
}

CASE(rnr_retries_run_out, EFA_PAIRED)
{
	listen_in();
	efa_connect(IBV_QPT_DRIVER, 2);
	AT(A) {
		SRD_POST(a, SEND, 8);
		FAILS_WITH(RNR_RETRY_EXC_ERR, RNR);
		SAID("*IBV_WC_RNR_RETRY_EXC_ERR*" QPN "*has no receive posted*", b->qpn);
	}
	check_both_still_work();
}

CASE(a_wrong_qkey_or_qp_number_is_answered, EFA_PAIRED)
{
	listen_in();
	SRD_CONNECT();
	AT(A) {
		CHECK_OK(srd_post_to(a, WORK(WRITE, 8), b->qpn, QKEY + 1));
		FAILS_WITH(REM_INV_RD_REQ_ERR, BAD_DEST_QPN);
		if (getenv("SOFTVERBS_WIRE"))
			SAID("*" QPN " on 127.0.0.2 does not exist, is not ready, or has another Q_Key*", b->qpn);
		else
			SAID("*it has Q_Key %#x, but*", QKEY + 1);
		CHECK_OK(srd_post_to(a, WORK(SEND, 8), b->qpn + 100, QKEY));
		FAILS_WITH(REM_INV_RD_REQ_ERR, BAD_DEST_QPN);
		/* This number is outside B's block, which on the wire is chosen at random. */
		CHECK_OK(srd_post_to(a, WORK(SEND, 8), b->qpn < 0x8000 ? 0xf000 : 0x7000, QKEY));
		FAILS_WITH(REM_INV_RD_REQ_ERR, BAD_DEST_QPN);
	}
	check_both_still_work();
}

CASE(lengths_and_keys_are_checked, EFA_PAIRED)
{
	SRD_CONNECT();
	AT(B) RECEIVE(b, 5, 0, 7);
	AT(A) {
		struct ibv_mr wrong = *a->mr;

		wrong.lkey++;
		SRD_POST(a, SEND, MAX_SEND + 1);
		FAILS_WITH(LOC_LEN_ERR, TOO_LONG);
		SRD_POST(a, SEND, 8, .mr = &wrong);
		FAILS_WITH(LOC_PROT_ERR, BAD_LKEY);
		SRD_POST(a, READ, 200 * KIB, .mr = &wrong);
		FAILS_WITH(LOC_PROT_ERR, BAD_LKEY);
		SRD_POST(a, WRITE_IMM, 8, .remote_offset = MIB);
		FAILS_WITH(REM_ACCESS_ERR, BAD_ADDRESS);
		SRD_POST(a, SEND, 8);
		FAILS_WITH(REM_INV_REQ_ERR, REMOTE_LENGTH);
	}
	AT(B) EXPECT(b, 5, LOC_LEN_ERR);
	check_both_still_work();
}

CASE(requests_in_flight_outlive_a_failure_among_them, EFA_PAIRED EFA_LOSSY)
{
	enum { ROUNDS = 40 };

	SRD_CONNECT();
	AT(B) for (int i = 0; i <= ROUNDS; i++) RECEIVE(b, 1, 0, 8);
	AT(A) {
		for (int i = 0; i < ROUNDS; i++) {
			SRD_POST(a, i % 2 ? WRITE : READ, 100 * KIB, .remote_offset = MIB);
			SRD_POST(a, SEND, 8, .id = 1, .offset = 200 * KIB);
		}
		for (int i = 0; i < 2 * ROUNDS; i++) {
			struct ibv_wc wc = NEXT_COMPLETION(a);

			CHECK_EQ(wc.status, wc.wr_id ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR);
		}
	}
	AT(B) {
		for (int i = 0; i < ROUNDS; i++)
			EXPECT(b, 1, SUCCESS);
		EXPECT_NOTHING(b);
	}
}

CASE(a_write_needs_an_address_handle_at_its_target, ON_EFA("asleep") ON_EFA("stopped") EFA_WIRED)
{
	listen_in();
	SRD_CONNECT();
	AT(B) CHECK_OK(ibv_destroy_ah(b->ah));
	AT(A) {
		fill(a->buffer, 8, 1);
		SRD_POST(a, WRITE, 8);
		FAILS_WITH(REM_OP_ERR, UNKNOWN_PEER);
		SAID("*has no address handle for the sender's GID*");
	}
	AT(B) CHECK_UNTOUCHED(b);
	check_both_still_work();
}

CASE(a_peer_that_is_killed_fails_what_waits_for_it, ON_EFA("asleep"))
{
	SRD_CONNECT();
	if (here(A)) {
		SRD_POST(a, SEND, 8);
		peer_kill();
		FAILS_WITH(REM_INV_RD_REQ_ERR, BAD_DEST_QPN);
		CHECK_EQ(end_state(a), IBV_QPS_RTS);
	}
}

CASE(the_error_state_flushes_requests_that_wait_for_a_retry, ON_EFA("asleep") EFA_WIRED)
{
	SRD_CONNECT();
	AT(A) {
		SRD_POST(a, SEND, 8);
		WAIT_UNTIL(strstr(softverbs("status").text, "has no receive posted"));
		CHECK_OK(ibv_modify_qp(a->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE));
		EXPECT(a, 0, WR_FLUSH_ERR);
		EXPECT_NOTHING(a);
	}
}

CASE(fault_rules_fail_and_drop_single_requests, ON_EFA("asleep") EFA_WIRED)
{
	SRD_CONNECT();
	AT(A) {
		CHECK_OK(softverbs("fault add error,status=REM_ACCESS_ERR,transport=srd,op=write,nth=1").status);
		SRD_POST(a, WRITE, 8);
		FAILS_WITH(REM_ACCESS_ERR, BAD_ADDRESS);
		CHECK_OK(softverbs("fault add drop,transport=srd,op=send,nth=1").status);
	}
	check_both_still_work();
}

CASE(strict_follows_each_request_to_its_own_completion, ON_EFA("asleep"))
{
	CHECK_OK(setenv("SOFTVERBS_STRICT", "1", 1));
	listen_in();
	SRD_CONNECT();
	AT(A) {
		SRD_POST(a, SEND, 8, .id = 1);
		SRD_POST(a, WRITE, 8, .id = 2, .offset = 8);
		EXPECT(a, 2, SUCCESS);
		/* The write is over, although the send before it still waits for a receive. */
		fill(a->buffer + 8, 8, 1);
		SRD_POST(a, WRITE, 8, .id = 3, .offset = 8);
		SAID_LINES(0);
		SRD_POST(a, WRITE, 8, .id = 4, .offset = 8);
		SAID("*strict: *(wr_id 4)*(wr_id 3)*SRD keeps no order*");
	}
}

CASE(the_adapter_refuses_what_it_lacks, ON_EFA("local"))
{
	struct efadv_device_attr attr;
	struct ibv_port_attr port;

	SRD_CONNECT();
	CHECK_OK(efadv_query_device(a->context, &attr, sizeof attr));
	CHECK_EQ(attr.inline_buf_size, 32);
	CHECK_EQ(efadv_query_device(a->context, &attr, 8), EINVAL);
	CHECK_OK(ibv_query_port(a->context, PORT, &port));
	CHECK_EQ(port.link_layer, IBV_LINK_LAYER_UNSPECIFIED);
	CHECK_EQ(port.max_msg_sz, MAX_SEND);
	/* libfabric keeps a QP number in 16 bits. */
	CHECK_THAT(a->qpn, <, 1 << 16);
	CHECK_EQ(SRD_TRY(a, SEND, 8, .unsignalled = true), EINVAL);
	CHECK_EQ(SRD_TRY(a, SEND, 8, .flags = IBV_SEND_FENCE), EINVAL);
	CHECK_EQ(SRD_TRY(a, WRITE, 8, .flags = IBV_SEND_INLINE), EINVAL);
	CHECK_EQ(post(a, WORK(WRITE, 8)), EINVAL);
	CHECK_FAILS(ibv_reg_mr(a->pd, a->buffer, 8, FULL_ACCESS), NULL, EOPNOTSUPP);
}

CASE(a_silent_host_fails_its_own_requests_and_no_others, EFA_WIRED)
{
	SRD_CONNECT();
	if (here(A)) {
		peer_kill();
		for (int i = 0; i < 2; i++)
			SRD_POST(a, WRITE, 8);
		a->ah = ah_for(a, a->gid);
		RECEIVE(a, 1, KIB, 8);
		CHECK_OK(srd_post_to(a, WORK(SEND, 8, .id = 2), a->qpn, QKEY));
		for (int i = 0; i < 4; i++) {
			struct ibv_wc wc = NEXT_COMPLETION(a);

			CHECK_EQ(wc.status, wc.wr_id ? IBV_WC_SUCCESS : IBV_WC_RESP_TIMEOUT_ERR);
		}
		CHECK_EQ(end_state(a), IBV_QPS_RTS);
	}
}

CASE(its_network_is_not_called_ethernet, ON_EFA("local") ON_EFA("local+wire") NATIVE)
{
	SRD_CONNECT();
	SHOWS(softverbs("status").text, "  efa_0 * efa *");
	SHOWS(softverbs("adapters").text, "efa * efa * SRD");
}

CASE(another_adapter_is_not_taken_for_one, ALONE)
{
	struct efadv_device_attr attr;

	CHECK_EQ(efadv_query_device(open_device(0), &attr, sizeof attr), EOPNOTSUPP);
}
