/* What a post accepts, and when a queue's slots come back. */
#include "said.h"

CASE(list_runs_up_to_the_first_refused_request, PAIRED WIRED)
{
	struct request list[3];
	struct ibv_send_wr *bad;

	CONNECT();
	AT(A) {
		fill(a->buffer, 300, 1);
		for (int i = 0; i < 3; i++) {
			PREPARE(&list[i], a, WRITE, 100, .id = i, .offset = 100 * i, .remote_offset = 100 * i);
			list[i].wr.next = i < 2 ? &list[i + 1].wr : NULL;
		}
		list[1].wr.opcode = 99;
		CHECK_EQ(ibv_post_send(a->qp, &list[0].wr, &bad), EINVAL);
		CHECK(bad == &list[1].wr);
		EXPECT(a, 0, SUCCESS);
		EXPECT_NOTHING(a);
	}
	AT(B) CHECK_HOLDS(b, 0, 100, 1);
	check_traffic();
}

/* Adapters differ on whether a request that is too big is invalid or finds no room. */
static bool refusal(int error)
{
	return error == EINVAL || error == ENOMEM;
}

CASE(more_than_was_granted_is_refused_at_once, ALONE)
{
	struct ibv_sge list[256];
	struct request request;

	CONNECT();
	CHECK(a->cap.max_send_sge < COUNT(list) && a->cap.max_recv_sge < COUNT(list));
	for (size_t i = 0; i < COUNT(list); i++)
		list[i] = slice(a->mr, i, 1);
	PREPARE(&request, a, WRITE, 1);
	request.wr.sg_list = list;
	request.wr.num_sge = a->cap.max_send_sge + 1;
	CHECK(refusal(submit(a, &request)));
	request.wr.num_sge = -1;
	CHECK(refusal(submit(a, &request)));
	CHECK(refusal(receive_list(a, 1, list, a->cap.max_recv_sge + 1)));
	CHECK(refusal(post(a, WORK(WRITE, a->cap.max_inline_data + 1, .flags = IBV_SEND_INLINE))));
	EXPECT_NOTHING(a);
	PERFORM(a, SUCCESS, WRITE, a->cap.max_inline_data, .flags = IBV_SEND_INLINE);
}

CASE(operations_that_the_transport_lacks_are_refused, ALONE)
{
	struct request request;

	CONNECT(.type = IBV_QPT_UC);
	CHECK_EQ(post(a, WORK(READ, 8)), EINVAL);
	CHECK_EQ(post(a, WORK(FETCH_ADD, 8)), EINVAL);
	CONNECT(.type = IBV_QPT_UD);
	PREPARE(&request, a, WRITE, 8);
	CHECK_EQ(submit(a, &request), EINVAL);
	EXPECT_NOTHING(a);
}

CASE(unsignalled_sends_fill_the_queue, PAIRED WIRED)
{
	CONNECT();
	AT(A) {
		for (uint32_t i = 0; i < a->cap.max_send_wr; i++)
			POST(a, WRITE, 8, .unsignalled = true);
		EXPECT_NOTHING(a);
		CHECK_EQ(post(a, WORK(WRITE, 8)), ENOMEM);
	}
}

CASE(send_slots_return_when_a_later_completion_is_polled, PAIRED WIRED)
{
	CONNECT();
	AT(A) for (int round = 0; round < 3; round++) {
		for (uint32_t i = 1; i <= a->cap.max_send_wr; i++)
			POST(a, WRITE, 8, .id = i, .unsignalled = i < a->cap.max_send_wr);
		settle();
		CHECK_EQ(post(a, WORK(WRITE, 8)), ENOMEM);
		EXPECT(a, a->cap.max_send_wr, SUCCESS);
	}
}

CASE(receive_slot_returns_when_its_completion_is_polled, PAIRED WIRED)
{
	CONNECT();
	AT(B) {
		for (uint32_t i = 0; i < b->cap.max_recv_wr; i++)
			RECEIVE(b, i, 0, 8);
		CHECK_EQ(receive(b, 0, 0, 8), ENOMEM);
	}
	AT(A) PERFORM(a, SUCCESS, SEND, 8);
	AT(B) {
		CHECK_EQ(receive(b, 0, 0, 8), ENOMEM);
		EXPECT(b, 0, SUCCESS);
		RECEIVE(b, 0, 0, 8);
		CHECK_EQ(receive(b, 0, 0, 8), ENOMEM);
	}
}

CASE(send_without_a_receive_runs_out_of_retries, PAIRED WIRED)
{
	CONNECT(.finite_rnr = true);
	AT(A) {
		PERFORM(a, RNR_RETRY_EXC_ERR, SEND, 8);
		CHECK_EQ(end_state(a), IBV_QPS_ERR);
	}
	AT(B) CHECK_EQ(end_state(b), IBV_QPS_RTS);
}

static void run_out_of_receives(bool polled, int retries)
{
	CONNECT(.finite_rnr = true);
	AT(B) RECEIVE(b, 1, 0, 8);
	AT(A) PERFORM(a, SUCCESS, SEND, 8);
	if (polled)
		AT(B) EXPECT(b, 1, SUCCESS);
	AT(A) {
		PERFORM(a, RNR_RETRY_EXC_ERR, SEND, 8);
		SHOWS(softverbs("status").text, "  counters: rnr_retries %d, *", retries);
	}
}

CASE(a_receiver_that_has_polled_gets_the_retries_of_the_qp, "local asleep")
{
	run_out_of_receives(true, 2);
}

CASE(a_receiver_that_has_yet_to_poll_gets_no_more, "local asleep")
{
	run_out_of_receives(false, 2);
}

CASE(endless_retry_succeeds_while_the_sender_makes_no_call, PAIRED WIRED)
{
	CONNECT();
	AT(A) {
		fill(a->buffer, 20000, 1);
		POST(a, SEND, 10000, .id = 1);
		POST(a, WRITE, 10000, .id = 2, .offset = 10000, .remote_offset = 10000);
		EXPECT_NOTHING(a);
	}
	AT(B) {
		CHECK_UNTOUCHED(b);
		RECEIVE(b, 1, 0, 10000);
		EXPECT(b, 1, SUCCESS);
		WAIT_UNTIL(__atomic_load_n(b->buffer + 19999, __ATOMIC_ACQUIRE) != BLANK);
		CHECK_HOLDS(b, 0, 20000, 1);
	}
	AT(A) {
		EXPECT(a, 1, SUCCESS);
		EXPECT(a, 2, SUCCESS);
	}
}

CASE(resized_cq_keeps_its_completions, PAIRED WIRED)
{
	CONNECT(.cqe = 8, .depth = 256);
	AT(B) for (int i = 0; i < 200; i++)
		RECEIVE(b, i, 0, 8);
	AT(A) for (int i = 0; i < 5; i++)
		PERFORM(a, SUCCESS, SEND, 8);
	AT(B) {
		CHECK_OK(ibv_resize_cq(b->cq, 200));
		CHECK_THAT(b->cq->cqe, >=, 200);
	}
	AT(A) for (int i = 5; i < 200; i++)
		PERFORM(a, SUCCESS, SEND, 8);
	AT(B) for (int i = 0; i < 200; i++)
		EXPECT(b, i, SUCCESS);
}
