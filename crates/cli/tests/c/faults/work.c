/* error, delay and drop: what becomes of work requests. */
#include "rules.h"

#include <stdlib.h>
#include <string.h>

CASE(an_error_breaks_the_qp_and_flushes_the_rest, PAIRED)
{
	CONNECT();
	AT(B) for (int i = 0; i < 5; i++) RECEIVE(b, i, 0, 8);
	AT(A) {
		add_rule("error,op=send,nth=3,status=RETRY_EXC_ERR");
		POST(a, WRITE, 0, .unsignalled = true);
		for (int i = 0; i < 5; i++)
			POST(a, SEND, 8, .id = i, .unsignalled = i >= 2);
		EXPECT(a, 0, SUCCESS);
		EXPECT(a, 1, SUCCESS);
		EXPECT(a, 2, RETRY_EXC_ERR);
		EXPECT(a, 3, WR_FLUSH_ERR);
		EXPECT(a, 4, WR_FLUSH_ERR);
		CHECK_EQ(end_state(a), IBV_QPS_ERR);
		RECEIVE(a, 9, 0, 8);
		EXPECT(a, 9, WR_FLUSH_ERR);
		CHECK_EQ(times_fired(), 1);
	}
	AT(B) {
		EXPECT(b, 0, SUCCESS);
		EXPECT(b, 1, SUCCESS);
		EXPECT_NOTHING(b);
		CHECK_EQ(end_state(b), IBV_QPS_RTS);
	}
	pair_reconnect();
	check_traffic();
}

CASE(a_remote_error_breaks_the_responder_too, "local asleep stopped" WIRED)
{
	static const struct {
		const char *name;
		enum ibv_wc_status status;
		enum ibv_event_type event;
	} errors[] = {
		{"REM_ACCESS_ERR", IBV_WC_REM_ACCESS_ERR, IBV_EVENT_QP_ACCESS_ERR},
		{"REM_INV_REQ_ERR", IBV_WC_REM_INV_REQ_ERR, IBV_EVENT_QP_REQ_ERR},
		{"REM_OP_ERR", IBV_WC_REM_OP_ERR, IBV_EVENT_QP_FATAL},
	};

	for (size_t i = 0; i < COUNT(errors); i++) {
		CONNECT(.srq = true);
		AT(A) {
			add_rule("error,op=write,qp=%u,status=%s", a->qpn, errors[i].name);
			fill(a->buffer, 8, 1);
			perform(HERE, a, WORK(WRITE, 8), errors[i].status);
			EXPECT_EVENT(a, QP_LAST_WQE_REACHED);
		}
		AT(B) {
			/* No packet makes another host fail by its own fault. */
			bool is_provoked = getenv("SOFTVERBS_WIRE") && errors[i].event == IBV_EVENT_QP_FATAL;

			CHECK(expect_event(HERE, b, is_provoked ? IBV_EVENT_QP_REQ_ERR : errors[i].event).element.qp == b->qp);
			CHECK_EQ(end_state(b), IBV_QPS_ERR);
			CHECK_UNTOUCHED(b);
		}
	}
}

CASE(a_datagram_has_local_errors_only, ALONE)
{
	CONNECT(.type = IBV_QPT_UD);
	add_rule("error,status=RETRY_EXC_ERR");
	add_rule("error,nth=2,status=LOC_QP_OP_ERR");
	transfer(SEND, 8);
	PERFORM(a, LOC_QP_OP_ERR, SEND, 8);
	CHECK_EQ(end_state(a), IBV_QPS_SQE);
}

CASE(a_failed_receive_fails_its_sender, "local asleep")
{
	for (int is_short = 0; is_short < 2; is_short++) {
		CONNECT(.srq = is_short);
		AT(B) {
			add_rule("error,op=recv,nth=1,status=%s", is_short ? "LOC_LEN_ERR" : "LOC_PROT_ERR");
			RECEIVE(b, 1, 0, 8);
		}
		AT(A) perform(HERE, a, WORK(SEND, 8), is_short ? IBV_WC_REM_INV_REQ_ERR : IBV_WC_REM_OP_ERR);
		AT(B) expect(HERE, b, 1, is_short ? IBV_WC_LOC_LEN_ERR : IBV_WC_LOC_PROT_ERR);
	}
}

CASE(a_delay_keeps_the_order_and_needs_no_polling, "local asleep")
{
	double start;

	CONNECT(.channel = true);
	AT(B) RECEIVE(b, 1, KIB, 0);
	AT(A) {
		add_rule("delay,op=write,time=100ms");
		fill(a->buffer, KIB, 1);
		CHECK_OK(ibv_req_notify_cq(a->cq, 0));
		start = now();
		POST(a, WRITE, KIB, .id = 1);
		POST(a, SEND, 0, .id = 2);
		CHECK(readable(a->channel->fd, PATIENCE_SECONDS * 1000));
		CHECK(now() - start >= 0.1);
		EXPECT(a, 1, SUCCESS);
		EXPECT(a, 2, SUCCESS);
	}
	AT(B) {
		EXPECT(b, 1, SUCCESS);
		CHECK_HOLDS(b, 0, KIB, 1);
	}
}

CASE(a_delay_holds_up_no_other_qp, ALONE)
{
	CONNECT();
	add_rule("delay,qp=%u,time=1h", a->qpn);
	POST(a, WRITE, 1, .id = 1);
	PERFORM(b, SUCCESS, WRITE, 1);
	end_move(a, IBV_QPS_ERR);
	EXPECT(a, 1, WR_FLUSH_ERR);
}

CASE(rc_recovers_and_executes_each_request_once, "local asleep")
{
	enum { ROUNDS = 4, BURST = 50 };

	CONNECT(.impatient = true);
	AT(B) memset(b->buffer, 0, 8);
	AT(A) {
		add_rule("drop,rate=0.1");
		for (int round = 0; round < ROUNDS; round++) {
			for (int i = 0; i < BURST; i++)
				POST(a, FETCH_ADD, 8, .id = i, .offset = 8 * i, .compare_add = 1);
			for (int i = 0; i < BURST; i++) {
				EXPECT(a, i, SUCCESS);
				CHECK_EQ(((uint64_t *)a->buffer)[i], round * BURST + i);
			}
		}
		CHECK_THAT(times_fired(), >=, 10);
	}
}

CASE(a_loss_is_not_blamed_for_a_mistake, ALONE)
{
	HEAR(.impatient = true);
	add_rule("drop,nth=1");
	PERFORM(a, LOC_PROT_ERR, WRITE, 8, .offset = a->size);
	SAID("*IBV_WC_LOC_PROT_ERR: *is outside the MR*");
}

CASE(rc_gives_up_after_its_retries, ALONE)
{
	CONNECT(.impatient = true);
	add_rule("drop,rate=1");
	double start = now();

	POST(a, WRITE, 8, .id = 1);
	POST(a, WRITE, 8, .id = 2);
	EXPECT(a, 1, RETRY_EXC_ERR);
	EXPECT(a, 2, WR_FLUSH_ERR);
	CHECK(now() - start >= 8 * 0.067);
	CHECK_EQ(times_fired(), 8);
}

CASE(a_later_request_spares_the_wait_for_the_timeout, ALONE)
{
	OPEN();
	end_raise(b, IBV_QPS_RTS);
	end_raise(a, IBV_QPS_RTR);
	struct transition ready = end_transition(a, IBV_QPS_RTS);

	ready.attr.timeout = 31; /* Over two hours. */
	CHECK_OK(ibv_modify_qp(a->qp, &ready.attr, ready.mask));
	add_rule("drop,nth=1");
	POST(a, WRITE, 8, .id = 1);
	EXPECT_NOTHING(a);
	POST(a, WRITE, 8, .id = 2);
	EXPECT(a, 1, SUCCESS);
	EXPECT(a, 2, SUCCESS);
}

/* Sends 64 numbered messages and one that is never lost. Returns a bit for each that arrived. */
static uint64_t survivors(enum ibv_qp_type type)
{
	uint64_t arrived = 0;

	CONNECT(.type = type, .depth = 65);
	for (int i = 0; i <= 64; i++) {
		RECEIVE(b, i, 0, KIB);
		PERFORM(a, SUCCESS, i < 64 ? SEND_IMM : SEND, i);
	}
	for (struct ibv_wc wc; (wc = NEXT_COMPLETION(b)).wc_flags & IBV_WC_WITH_IMM;)
		arrived |= 1ull << (wc.byte_len - (type == IBV_QPT_UD ? GRH_SIZE : 0));
	return arrived;
}

CASE(uc_and_ud_lose_messages_the_same_way_each_time, ALONE)
{
	add_rule("drop,op=send_with_imm,rate=0.5");
	uint64_t first = survivors(IBV_QPT_UD);

	CHECK(first != 0 && first != UINT64_MAX);
	CHECK_EQ(times_fired(), 64 - __builtin_popcountll(first));
	clear_rules();
	add_rule("drop,op=send_with_imm,rate=0.5");
	CHECK_EQ(survivors(IBV_QPT_UC), first);
}

CASE(a_bind_can_fail_but_is_never_lost, ALONE)
{
	CONNECT();
	struct ibv_mw *window = MUST(ibv_alloc_mw(a->pd, IBV_MW_TYPE_1));
	struct ibv_mr *mr = MUST(ibv_reg_mr(a->pd, a->buffer, 8, IBV_ACCESS_MW_BIND));
	struct ibv_mw_bind bind = {
		.send_flags = IBV_SEND_SIGNALED,
		.bind_info = {mr, (uintptr_t)a->buffer, 8, IBV_ACCESS_REMOTE_READ},
	};

	add_rule("error,op=bind_mw,nth=2,status=MW_BIND_ERR");
	add_rule("drop");
	add_rule("port-down");
	CHECK_OK(ibv_bind_mw(a->qp, window, &bind));
	EXPECT(a, 0, SUCCESS);
	CHECK_OK(ibv_bind_mw(a->qp, window, &bind));
	EXPECT(a, 0, MW_BIND_ERR);
}
