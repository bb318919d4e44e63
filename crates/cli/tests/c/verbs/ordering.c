/* The order in which a program that watches its own memory sees writes land. */
#include <string.h>

#include "work.h"

/* B spins on the last byte, with no verbs call, and must then find all the others in place. */
static void watch_writes(enum ibv_qp_type type, size_t length, int rounds, bool as_two_requests)
{
	_Atomic int *checked = shared(sizeof *checked);

	CONNECT(.type = type, .size = length + 1);
	for (int round = 0; round < rounds; round++) {
		uint8_t value = round % 200;
		size_t head = as_two_requests ? length - 1 : 0;

		if (here(A)) {
			WAIT_UNTIL(*checked == round);
			memset(a->buffer, value, length);
			if (head)
				POST(a, WRITE, head, .unsignalled = true);
			PERFORM(a, SUCCESS, WRITE, length - head, .offset = head, .remote_offset = head);
		} else {
			WAIT_UNTIL(__atomic_load_n(b->buffer + length - 1, __ATOMIC_ACQUIRE) == value);
			check_uniform(HERE, b->buffer, length, value);
			++*checked;
		}
	}
	pair_close();
}

static void watch_lengths(enum ibv_qp_type type, bool as_two_requests)
{
	watch_writes(type, 61, 1000, as_two_requests);
	watch_writes(type, 4 * KIB, 2000, as_two_requests);
	watch_writes(type, 65 * KIB, 200, as_two_requests);
	watch_writes(type, MIB, 20, as_two_requests);
}

#define WATCHED "asleep+exclusive asleep+seccomp+exclusive asleep+undumpable+exclusive"

CASE(last_byte_lands_last, WATCHED) { watch_lengths(IBV_QPT_RC, false); }
CASE(last_byte_lands_last_on_uc, "asleep+exclusive") { watch_lengths(IBV_QPT_UC, false); }
CASE(small_write_does_not_overtake_a_large_one, WATCHED) { watch_lengths(IBV_QPT_RC, true); }

CASE(overlapping_writes_and_reads_keep_their_order, DATA WIRED)
{
	enum { SIZE = 256 * KIB, BATCH = 16, READ_BACK = BATCH * SIZE };
	static uint8_t model[SIZE];
	uint64_t seed = 1;

	pair_open(OPTIONS(.size = READ_BACK + SIZE), OPTIONS(.size = SIZE));
	pair_connect();
	AT(A) {
		memset(model, BLANK, SIZE);
		fill(a->buffer, READ_BACK, 1);
		for (int round = 0; round < 30; round++) {
			for (int i = 0; i < BATCH; i++) {
				size_t length = 1 + draw_below(&seed, SIZE / 2 >> draw_below(&seed, 16));
				size_t from = draw_below(&seed, READ_BACK - length), to = draw_below(&seed, 64);

				POST(a, WRITE, length, .offset = from, .remote_offset = to, .unsignalled = true);
				memcpy(model + to, a->buffer + from, length);
			}
			PERFORM(a, SUCCESS, READ, SIZE, .offset = READ_BACK);
			CHECK_OK(memcmp(a->buffer + READ_BACK, model, SIZE));
		}
	}
}

/* The two QPs take turns of varying length, so that the target meets both within one batch. */
CASE(bad_key_in_a_stream_of_short_writes_stops_its_own_qp_alone, DATA WIRED)
{
	enum { WRITES = 240, BAD = 150, WORD = 8 };
	struct ibv_qp *first_of_a = NULL, *first_of_b = NULL;
	uint64_t seed = 1;
	bool is_on_first[WRITES];

	for (int i = 0; i < WRITES; i++)
		is_on_first[i] = i == BAD || (i > 0 && draw_below(&seed, 4) ? is_on_first[i - 1] : i % 2);
	CONNECT(.depth = WRITES);
	AT(A) first_of_a = a->qp, end_create_qp(a);
	AT(B) first_of_b = b->qp, end_create_qp(b);
	pair_connect();
	AT(A) {
		fill(a->buffer, WRITES * WORD, 1);
		for (int i = 0; i < WRITES; i++) {
			struct request request;
			struct ibv_send_wr *bad;

			PREPARE(&request, a, WRITE, WORD, .id = i, .offset = i * WORD, .remote_offset = i * WORD);
			request.wr.wr.rdma.rkey ^= i == BAD;
			CHECK_OK(ibv_post_send(is_on_first[i] ? first_of_a : a->qp, &request.wr, &bad));
		}
		for (int left = WRITES; left > 0; left--) {
			struct ibv_wc wc = NEXT_COMPLETION(a);
			enum ibv_wc_status late = is_on_first[wc.wr_id] ? IBV_WC_WR_FLUSH_ERR : IBV_WC_SUCCESS;

			CHECK_EQ(wc.status, wc.wr_id < BAD ? IBV_WC_SUCCESS : wc.wr_id > BAD ? late : IBV_WC_REM_ACCESS_ERR);
		}
		CHECK_OK(ibv_destroy_qp(first_of_a));
	}
	AT(B) {
		uint8_t expected[WRITES * WORD];

		fill(expected, sizeof expected, 1);
		for (int i = BAD; i < WRITES; i++)
			if (is_on_first[i])
				memset(expected + i * WORD, BLANK, WORD);
		CHECK_OK(memcmp(b->buffer, expected, sizeof expected));
		CHECK_OK(ibv_destroy_qp(first_of_b));
	}
}

CASE(long_stream_of_sends_arrives_in_order, APART WIRED)
{
	enum { SLOTS = 32, SLOT = 16 * KIB, MESSAGES = 4000 };
	uint64_t seed = 1;

	CONNECT(.size = SLOTS * SLOT);
	for (int i = 0; here(B) && i < SLOTS; i++)
		RECEIVE(b, i, i * SLOT, SLOT);
	for (int i = 0; i < MESSAGES; i++) {
		size_t length = draw_below(&seed, SLOT >> draw_below(&seed, 10)), offset = i % SLOTS * SLOT;

		if (here(A)) {
			if (i >= SLOTS)
				EXPECT(a, i - SLOTS, SUCCESS);
			fill(a->buffer + offset, length, i);
			POST(a, SEND, length, .id = i, .offset = offset);
		} else {
			CHECK_EQ(EXPECT(b, i, SUCCESS).byte_len, length);
			CHECK_PATTERN(b->buffer + offset, length, i);
			RECEIVE(b, i + SLOTS, offset, SLOT);
		}
	}
}
