/* Races between requests. */
#include "race.h"

enum { LENGTH = 64 };

RACE(read_then_write, "unfenced", CONNECT())
{
	AT(B) fill(b->buffer, LENGTH, round);
	AT(A) {
		memset(a->buffer + LENGTH, 0, LENGTH);
		POST(a, READ, LENGTH, .id = 1);
		POST(a, WRITE, LENGTH, .id = 2, .offset = LENGTH, .flags = fixed ? IBV_SEND_FENCE : 0);
		EXPECT(a, 1, SUCCESS);
		EXPECT(a, 2, SUCCESS);
		WRONG_IF(!has_pattern(a->buffer, LENGTH, round));
		PERFORM(a, SUCCESS, READ, 0);
	}
}

/* A write that forwards what a read has not fetched yet fails on a friendly adapter too. */
static void forward(bool fixed, unsigned round)
{
	AT(B) fill(b->buffer, LENGTH, round);
	AT(A) {
		struct request read, write;

		PREPARE(&read, a, READ, LENGTH, .unsignalled = true);
		PREPARE(&write, a, WRITE, LENGTH, .id = 1, .remote_offset = LENGTH, .flags = fixed ? IBV_SEND_FENCE : 0);
		read.wr.next = &write.wr;
		CHECK_OK(submit(a, &read));
		EXPECT(a, 1, SUCCESS);
		PERFORM(a, SUCCESS, READ, 0);
	}
	AT(B) WRONG_IF(!has_pattern(b->buffer + LENGTH, LENGTH, round));
}

static void connect_plainly(void)
{
	CONNECT();
}

static const struct race forwarding = {__FILE__, "forwarding", "unfenced", connect_plainly, forward, 1};

CASE(forwarding_racy, NATIVE) { race_program(&forwarding, false); }
CASE(forwarding_fixed, NATIVE) { race_program(&forwarding, true); }
CASE(forwarding_stays_fixed, ALONE "+full" NATIVE) { race_stays_fixed(&forwarding, 200); }
CASE(forwarding_is_common, "asleep+chaos asleep+wire+chaos" NATIVE) { race_is_common(&forwarding); }

CASE(forwarding_is_found, ALONE NATIVE)
{
	struct output run = softverbs("explore --strict -- \"$0\" orders::forwarding_racy asleep");

	SHOWS(run.text, "softverbs: *strict: IBV_WR_RDMA_WRITE *set IBV_SEND_FENCE on it*");
	SHOWS(run.text, "The command fails without chaos: it exits with status 1.");
	CHECK_EQ(run.status, 1);
	race_stays_fixed(&forwarding, 5);
}

/* B has resources for one read. */
RACE(overlapping_reads, "unfenced", OPEN())
{
	AT(A) {
		end_move(a, IBV_QPS_RESET);
		a->limits.max_qp_init_rd_atom = fixed ? 1 : 2;
		end_raise(a, IBV_QPS_RTS);
	}
	AT(B) {
		end_move(b, IBV_QPS_RESET);
		b->limits.max_qp_rd_atom = 1;
		end_raise(b, IBV_QPS_RTS);
	}
	AT(A) {
		POST(a, READ, LENGTH);
		POST(a, READ, LENGTH, .offset = LENGTH);
		EXPECT(a, 0, SUCCESS);
		WRONG_IF(NEXT_COMPLETION(a).status != IBV_WC_SUCCESS);
	}
}

static struct end *data_a, *data_b;

static void connect_twice(void)
{
	CONNECT();
	data_a = a;
	data_b = b;
	CONNECT();
}

TIMED_RACE(notice_on_other_qp, "qp-order", connect_twice())
{
	struct end *from = fixed ? data_a : a, *to = fixed ? data_b : b;

	AT(B) RECEIVE(to, 1, LENGTH, 1);
	if (here(A)) {
		fill(data_a->buffer, LENGTH, round);
		POST(data_a, WRITE, LENGTH);
		POST(from, SEND, 0);
		EXPECT(data_a, 0, SUCCESS);
		EXPECT(from, 0, SUCCESS);
	}
	if (here(B)) {
		EXPECT(to, 1, SUCCESS);
		WRONG_IF(!has_pattern(data_b->buffer, LENGTH, round));
	}
}

/* The sender says over the control socket that its write has completed. */
RACE(notice_by_socket, "early-ack", CONNECT())
{
	AT(A) {
		fill(a->buffer, LENGTH, round);
		PERFORM(a, SUCCESS, WRITE, LENGTH);
		if (fixed)
			PERFORM(a, SUCCESS, READ, 1, .offset = LENGTH, .remote_offset = LENGTH);
	}
	AT(B) WRONG_IF(!has_pattern(b->buffer, LENGTH, round));
}

RACE(unnumbered_datagrams, "datagram-order", CONNECT(.type = IBV_QPT_UD))
{
	AT(B) {
		RECEIVE(b, 0, 0, 2 * LENGTH);
		RECEIVE(b, 1, 2 * LENGTH, 2 * LENGTH);
	}
	AT(A) {
		POST(a, SEND, 1);
		POST(a, SEND, 2);
		EXPECT(a, 0, SUCCESS);
		EXPECT(a, 0, SUCCESS);
	}
	AT(B) {
		uint32_t first = EXPECT(b, 0, SUCCESS).byte_len, second = EXPECT(b, 1, SUCCESS).byte_len;

		WRONG_IF(fixed ? first + second != 2 * GRH_SIZE + 3 : first > second);
	}
}
