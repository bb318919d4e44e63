/* What holds under --chaos all the same. */
#include <stdio.h>
#include <stdlib.h>

#include "race.h"

#define EVERY_WAY "local+chaos asleep+chaos polling+chaos spinning+chaos asleep+wire+chaos asleep+seccomp+undumpable+chaos"

enum { ROUNDS = 100, LONG = 40000 };

/* Random lists of requests, with a fence wherever one is needed, must do what they would one by one. */
CASE(fenced_requests_take_effect_in_order, EVERY_WAY)
{
	enum { SIZE = 64 * KIB, LIST = 8 };
	static const enum ibv_wr_opcode opcodes[] = {WRITE, WRITE, READ, READ, FETCH_ADD};
	static uint8_t local[SIZE], remote[SIZE];
	uint64_t seed = 1;

	CONNECT();
	fill(local, SIZE, 1);
	fill(remote, SIZE, 2);
	AT(A) memcpy(a->buffer, local, SIZE);
	AT(B) memcpy(b->buffer, remote, SIZE);
	AT(A) for (int round = 0; round < ROUNDS; round++) {
		bool has_fetched = false;

		for (int i = 0; i < LIST; i++) {
			enum ibv_wr_opcode opcode = opcodes[draw_below(&seed, COUNT(opcodes))];
			size_t length = opcode == FETCH_ADD ? 8 : 1 + draw_below(&seed, i % 4 ? 64 : LONG);
			size_t here_at = 8 * draw_below(&seed, 16), there_at = 8 * draw_below(&seed, 16);
			bool is_fenced = has_fetched && opcode != READ;

			POST(a, opcode, length, .id = i, .offset = here_at, .remote_offset = there_at,
			     .compare_add = 1, .flags = is_fenced ? IBV_SEND_FENCE : 0, .unsignalled = i % 3 != 1);
			has_fetched = opcode != WRITE || (has_fetched && !is_fenced);
			if (opcode == WRITE)
				memcpy(remote + there_at, local + here_at, length);
			else
				memcpy(local + here_at, remote + there_at, length);
			if (opcode == FETCH_ADD)
				++*(uint64_t *)(remote + there_at);
		}
		for (int i = 1; i < LIST; i += 3)
			EXPECT(a, i, SUCCESS);
		CHECK_OK(memcmp(a->buffer, local, SIZE));
	}
	pair_close();
}

CASE(receive_comes_after_earlier_writes, EVERY_WAY)
{
	CONNECT(.size = 4 * LONG, .srq = true);
	for (unsigned round = 0; round < ROUNDS; round++) {
		size_t length = round % 2 ? LONG : 16;

		AT(B) {
			RECEIVE(b, 1, LONG, LONG);
			RECEIVE(b, 2, 3 * LONG, 1);
		}
		if (here(A)) {
			fill(a->buffer, 3 * LONG, round);
			POST(a, WRITE, length, .unsignalled = true);
			POST(a, SEND, length, .unsignalled = true);
			PERFORM(a, SUCCESS, WRITE_IMM, length, .remote_offset = 2 * LONG);
		}
		if (here(B)) {
			EXPECT(b, 1, SUCCESS);
			CHECK_PATTERN(b->buffer, length, round);
			CHECK_PATTERN(b->buffer + LONG, length, round);
			EXPECT(b, 2, SUCCESS);
			CHECK_PATTERN(b->buffer + 2 * LONG, length, round);
		}
	}
	pair_close();
}

/* Neither side calls anything between the posts and the flag. */
CASE(last_byte_comes_last_with_no_call, "local+chaos asleep+chaos asleep+wire+chaos")
{
	CONNECT(.size = 2 * LONG + 1);
	for (unsigned round = 0; round < ROUNDS; round++) {
		AT(B) memset(b->buffer, 0, b->size);
		AT(A) {
			fill(a->buffer, 2 * LONG, round);
			a->buffer[2 * LONG] = 1;
			POST(a, WRITE, LONG, .unsignalled = true);
			POST(a, WRITE, LONG + 1, .offset = LONG, .remote_offset = LONG);
		}
		AT(B) {
			WAIT_UNTIL(__atomic_load_n(&b->buffer[2 * LONG], __ATOMIC_ACQUIRE));
			CHECK_PATTERN(b->buffer, 2 * LONG, round);
		}
		AT(A) EXPECT(a, 0, SUCCESS);
	}
	pair_close();
}

CASE(nothing_times_out, "asleep+chaos asleep+wire+chaos+exclusive" NATIVE)
{
	OPEN();
	AT(B) end_raise(b, IBV_QPS_RTS);
	AT(A) {
		struct transition move = end_transition(a, IBV_QPS_RTS);

		end_raise(a, IBV_QPS_RTR);
		move.attr.timeout = 8;
		move.attr.rnr_retry = 0;
		CHECK_OK(ibv_modify_qp(a->qp, &move.attr, move.mask));
	}
	for (int round = 0; round < ROUNDS; round++) {
		AT(B) RECEIVE(b, 1, 0, 8);
		AT(A) {
			PERFORM(a, SUCCESS, WRITE, 8, .remote_offset = 8);
			PERFORM(a, SUCCESS, SEND, 8);
		}
		AT(B) EXPECT(b, 1, SUCCESS);
	}
}

CASE(stopped_target_is_served, "stopped+chaos")
{
	CONNECT();
	AT(A) for (unsigned round = 0; round < 20; round++) {
		fill(a->buffer, 64, round);
		PERFORM(a, SUCCESS, WRITE, 64);
		PERFORM(a, SUCCESS, READ, 64, .offset = 64);
		CHECK_PATTERN(a->buffer + 64, 64, round);
	}
}

CASE(deregistration_ends_the_writes_that_were_acknowledged, "local+chaos asleep+chaos asleep+wire+chaos")
{
	static struct ibv_mr *mr;

	CONNECT();
	for (unsigned round = 0; round < ROUNDS; round++) {
		AT(B) mr = end_expose(b, b->buffer, 64, FULL_ACCESS);
		AT(A) {
			fill(a->buffer, 64, round);
			PERFORM(a, SUCCESS, WRITE, 64);
		}
		AT(B) {
			CHECK_OK(ibv_dereg_mr(mr));
			CHECK_PATTERN(b->buffer, 64, round);
		}
	}
}

CASE(failure_keeps_its_place, "local+chaos asleep+chaos asleep+wire+chaos")
{
	CONNECT();
	for (int round = 0; round < ROUNDS / 2; round++) {
		AT(A) {
			POST(a, READ, 8, .id = 1);
			POST(a, WRITE, 8, .id = 2, .offset = 8, .remote_offset = 8);
			POST(a, READ, 8, .id = 3, .remote_offset = b->size);
			POST(a, WRITE, 8, .id = 4, .offset = 8, .remote_offset = 16, .unsignalled = true);
			EXPECT(a, 1, SUCCESS);
			EXPECT(a, 2, SUCCESS);
			EXPECT(a, 3, REM_ACCESS_ERR);
			EXPECT(a, 4, WR_FLUSH_ERR);
		}
		pair_reconnect();
	}
	AT(A) EXPECT_NOTHING(a);
}

/* B has posted its last request, and exits without waiting for it. */
CASE(last_message, NATIVE)
{
	CONNECT();
	AT(A) RECEIVE(a, 1, 0, 8);
	meet();
	if (!here(A)) {
		POST(b, SEND, 8);
		exit(0);
	}
	EXPECT(a, 1, SUCCESS);
	exit(0);
}

CASE(exit_sends_what_is_held, ALONE NATIVE)
{
	CHECK_OK(softverbs("explore --runs 10 -- \"$0\" promises::last_message asleep").status);
}

/* Prints which of 64 buffers were read late. */
CASE(decisions, NATIVE)
{
	uint64_t late = 0;

	CONNECT();
	for (int i = 0; i < 64; i++) {
		a->buffer[0] = 0;
		POST(a, WRITE, 1);
		a->buffer[0] = 1;
		EXPECT(a, 0, SUCCESS);
		late = 2 * late + b->buffer[0];
	}
	printf("%jx\n", (uintmax_t)late);
}

/* A hold of a few microseconds may be over before the program's next instruction, if that is preempted. */
static int differences(const char *first_seed, const char *second_seed)
{
	uint64_t late[2];

	for (int i = 0; i < 2; i++) {
		char words[128];

		snprintf(words, sizeof words, "run --chaos=late-read --seed %s -- \"$0\" promises::decisions local",
			 i ? second_seed : first_seed);
		late[i] = strtoull(softverbs(words).text, NULL, 16);
	}
	return __builtin_popcountll(late[0] ^ late[1]);
}

CASE(seed_replays_its_decisions, ALONE "+exclusive" NATIVE)
{
	CHECK_THAT(differences("5", "5"), <=, 8);
	CHECK_THAT(differences("5", "6"), >=, 16);
}

/* As ibv_rc_pingpong -e, which polls once for each event, with room for all that can be there. */
CASE(one_poll_for_each_event_is_enough, EVERY_WAY)
{
	CONNECT(.channel = true);
	AT(A) CHECK_OK(ibv_req_notify_cq(a->cq, 0));
	AT(A) for (int round = 0; round < ROUNDS; round++) {
		struct ibv_wc batch[3];

		for (size_t i = 0; i < COUNT(batch); i++)
			POST(a, WRITE, 8);
		for (size_t polled = 0; polled < COUNT(batch); polled += ibv_poll_cq(a->cq, COUNT(batch), batch)) {
			struct ibv_cq *cq;
			void *context;

			CHECK(readable(a->channel->fd, 1000 * PATIENCE_SECONDS));
			CHECK_OK(ibv_get_cq_event(a->channel, &cq, &context));
			ibv_ack_cq_events(cq, 1);
			CHECK_OK(ibv_req_notify_cq(cq, 0));
		}
	}
	pair_close();
}

/* As ib_read_lat -e. */
CASE(lone_completion_raises_one_event, EVERY_WAY)
{
	CONNECT(.channel = true);
	AT(A) CHECK_OK(ibv_req_notify_cq(a->cq, 0));
	AT(A) for (int round = 0; round < ROUNDS; round++) {
		struct ibv_cq *cq;
		struct ibv_wc wc;
		void *context;

		POST(a, READ, 8);
		CHECK_OK(ibv_get_cq_event(a->channel, &cq, &context));
		ibv_ack_cq_events(cq, 1);
		CHECK_OK(ibv_req_notify_cq(cq, 0));
		CHECK_EQ(ibv_poll_cq(cq, 1, &wc), 1);
	}
	pair_close();
}

/* As MPI_Put and MPI_Win_fence, whose barrier has a QP of its own. */
CASE(receive_comes_after_completed_writes_of_other_qps, EVERY_WAY)
{
	CONNECT();
	struct end *data_a = a, *data_b = b;
	CONNECT();
	for (unsigned round = 0; round < ROUNDS; round++) {
		AT(B) RECEIVE(b, 1, 0, 1);
		if (here(A)) {
			fill(data_a->buffer, 64, round);
			PERFORM(data_a, SUCCESS, WRITE, 64);
			PERFORM(a, SUCCESS, SEND, 0);
		}
		if (here(B)) {
			EXPECT(b, 1, SUCCESS);
			CHECK(has_pattern(data_b->buffer, 64, round));
		}
	}
}
