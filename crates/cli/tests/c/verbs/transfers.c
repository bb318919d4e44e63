/* Each operation on each transport, and the flags that change it. */
#include <string.h>

#include "work.h"

/* Across the likely edges: inline data, cache lines, packets, pages and ring sizes. */
static const size_t lengths[] = {0, 1, 7, 8, 63, 64, 65, 255, 1024, 4095, 4096, 4097, 8193, 65537, MIB + 1};

static void sweep(enum ibv_qp_type type, enum ibv_wr_opcode opcode)
{
	CONNECT(.type = type, .size = MIB + KIB);
	size_t longest = type == IBV_QPT_UD ? 128u << b->port.active_mtu : SIZE_MAX;

	for (size_t i = 0; i < COUNT(lengths) && lengths[i] <= longest; i++)
		transfer(opcode, lengths[i]);
	pair_close();
}

CASE(rc_send, DATA WIRED " asleep+timed") { sweep(IBV_QPT_RC, SEND); }
CASE(rc_send_with_immediate, PAIRED WIRED) { sweep(IBV_QPT_RC, SEND_IMM); }
CASE(rc_write, DATA WIRED) { sweep(IBV_QPT_RC, WRITE); }
CASE(rc_write_with_immediate_and_no_receive_sge, DATA WIRED) { sweep(IBV_QPT_RC, WRITE_IMM); }
CASE(rc_read, DATA WIRED " asleep+timed") { sweep(IBV_QPT_RC, READ); }
CASE(uc_send, DATA WIRED) { sweep(IBV_QPT_UC, SEND); }
CASE(uc_send_with_immediate, PAIRED WIRED) { sweep(IBV_QPT_UC, SEND_IMM); }
CASE(uc_write, DATA WIRED " asleep+timed") { sweep(IBV_QPT_UC, WRITE); }
CASE(uc_write_with_immediate, PAIRED WIRED) { sweep(IBV_QPT_UC, WRITE_IMM); }
CASE(ud_send, DATA WIRED " asleep+timed") { sweep(IBV_QPT_UD, SEND); }
CASE(ud_send_with_immediate, PAIRED WIRED) { sweep(IBV_QPT_UD, SEND_IMM); }

CASE(every_transport_with_a_grh, "asleep asleep+ethernet")
{
	for (enum ibv_qp_type type = IBV_QPT_RC; type <= IBV_QPT_UD; type++) {
		CONNECT(.type = type, .global = true);
		check_traffic();
		pair_close();
	}
}

CASE(between_two_adapters, "local+two_devices asleep+two_devices")
{
	for (enum ibv_qp_type type = IBV_QPT_RC; type <= IBV_QPT_UD; type++) {
		pair_open(OPTIONS(.type = type), OPTIONS(.type = type, .device = 1));
		CHECK(a->lid != b->lid);
		pair_connect();
		check_traffic();
		pair_close();
	}
}

CASE(qp_connected_to_itself, ALONE " " CONFINED("local"))
{
	struct end end = {.other = &end};

	end_open(&end, OPTIONS());
	end_raise(&end, IBV_QPS_RTS);
	fill(end.buffer, 5000, 1);
	PERFORM(&end, SUCCESS, WRITE, 5000, .remote_offset = 10000);
	PERFORM(&end, SUCCESS, READ, 5000, .offset = 20000, .remote_offset = 10000);
	RECEIVE(&end, 1, 30000, 5000);
	POST(&end, SEND, 5000, .id = 1, .offset = 20000);
	/* The send and its receive share the CQ, where either order is legal. */
	struct ibv_wc first = EXPECT(&end, 1, SUCCESS), second = EXPECT(&end, 1, SUCCESS);
	CHECK((first.opcode == IBV_WC_SEND && second.opcode == IBV_WC_RECV) ||
	      (first.opcode == IBV_WC_RECV && second.opcode == IBV_WC_SEND));
	CHECK_PATTERN(end.buffer + 30000, 5000, 1);
	end_close(&end);
}

CASE(zero_bytes_need_no_key, PAIRED WIRED)
{
	CONNECT();
	AT(B) b->window = (struct window){0};
	AT(A) {
		PERFORM(a, SUCCESS, WRITE, 0);
		PERFORM(a, SUCCESS, READ, 0);
	}
}

CASE(short_message_leaves_the_rest_of_the_buffer, PAIRED WIRED)
{
	CONNECT();
	AT(B) RECEIVE(b, 1, 0, b->size);
	AT(A) {
		fill(a->buffer, 101, 1);
		PERFORM(a, SUCCESS, SEND, 101);
	}
	AT(B) {
		CHECK_EQ(EXPECT(b, 1, SUCCESS).byte_len, 101);
		CHECK_HOLDS(b, 0, 101, 1);
	}
}

/* A message cut into pieces that lie apart and in falling order. */
enum { PIECED = 3000, STRIDE = 8 * KIB };
static const size_t cuts_of_a[MAX_SGE] = {1, 1999, 7, 993}, cuts_of_b[MAX_SGE] = {1025, 3, 1971, 1};

static void cut(const struct end *end, const size_t *cuts, struct ibv_sge *list)
{
	for (int i = 0; i < MAX_SGE; i++)
		list[i] = slice(end->mr, (MAX_SGE - i) * STRIDE + i, cuts[i]);
}

static void spread(const struct ibv_sge *list)
{
	uint8_t message[PIECED], *next = message;

	fill(message, PIECED, 1);
	for (int i = 0; i < MAX_SGE; next += list[i++].length)
		memcpy((void *)list[i].addr, next, list[i].length);
}

static void check_spread(const struct end *end, const struct ibv_sge *list)
{
	uint8_t message[PIECED], *next = message;

	for (int i = 0; i < MAX_SGE; next += list[i++].length) {
		memcpy(next, (void *)list[i].addr, list[i].length);
		memset((void *)list[i].addr, BLANK, list[i].length);
	}
	CHECK_PATTERN(message, PIECED, 1);
	CHECK_UNTOUCHED(end);
}

static void perform_in_pieces(enum ibv_wr_opcode opcode)
{
	struct request request;

	PREPARE(&request, a, opcode, PIECED);
	cut(a, cuts_of_a, request.sge);
	request.wr.num_sge = MAX_SGE;
	if (opcode != READ)
		spread(request.sge);
	CHECK_OK(submit(a, &request));
	EXPECT(a, 0, SUCCESS);
	check_spread(a, request.sge);
}

static void gather_and_scatter(enum ibv_qp_type type)
{
	struct ibv_sge list[MAX_SGE];

	CONNECT(.type = type);
	AT(B) {
		cut(b, cuts_of_b, list);
		CHECK_OK(receive_list(b, 1, list, MAX_SGE));
	}
	AT(A) perform_in_pieces(SEND);
	AT(B) {
		CHECK_EQ(EXPECT(b, 1, SUCCESS).byte_len, PIECED);
		check_spread(b, list);
	}
}

CASE(rc_send_gathers_and_scatters, DATA WIRED) { gather_and_scatter(IBV_QPT_RC); }
CASE(uc_send_gathers_and_scatters, PAIRED WIRED) { gather_and_scatter(IBV_QPT_UC); }

CASE(write_gathers_and_read_scatters, DATA WIRED)
{
	CONNECT();
	AT(A) {
		perform_in_pieces(WRITE);
		perform_in_pieces(READ);
	}
	AT(B) CHECK_HOLDS(b, 0, PIECED, 1);
}

static void post_inline(enum ibv_wr_opcode opcode)
{
	uint8_t unregistered[MAX_INLINE];
	struct request request;

	fill(unregistered, MAX_INLINE, 1);
	PREPARE(&request, a, opcode, MAX_INLINE, .flags = IBV_SEND_INLINE);
	request.sge[0] = (struct ibv_sge){(uintptr_t)unregistered, 5, 0xbad};
	request.sge[1] = (struct ibv_sge){(uintptr_t)unregistered + 5, MAX_INLINE - 5, 0};
	request.wr.num_sge = 2;
	CHECK_OK(submit(a, &request));
	explicit_bzero(unregistered, MAX_INLINE);
}

static void deliver_inline(enum ibv_qp_type type, enum ibv_wr_opcode opcode)
{
	size_t header = type == IBV_QPT_UD ? GRH_SIZE : 0;

	CONNECT(.type = type);
	AT(B) RECEIVE(b, 1, 0, KIB);
	AT(A) {
		post_inline(opcode);
		EXPECT(a, 0, SUCCESS);
	}
	AT(B) {
		CHECK_EQ(EXPECT(b, 1, SUCCESS).byte_len, header + MAX_INLINE);
		CHECK_PATTERN(b->buffer + header, MAX_INLINE, 1);
	}
}

CASE(rc_inline_write, PAIRED WIRED) { deliver_inline(IBV_QPT_RC, WRITE_IMM); }
CASE(uc_inline_send, PAIRED WIRED) { deliver_inline(IBV_QPT_UC, SEND); }
CASE(ud_inline_send, PAIRED WIRED) { deliver_inline(IBV_QPT_UD, SEND); }

CASE(inline_data_is_copied_during_the_post, PAIRED WIRED)
{
	CONNECT();
	AT(A) post_inline(SEND);
	AT(B) RECEIVE(b, 1, 0, KIB);
	AT(A) EXPECT(a, 0, SUCCESS);
	AT(B) {
		EXPECT(b, 1, SUCCESS);
		CHECK_HOLDS(b, 0, MAX_INLINE, 1);
	}
}

CASE(fenced_write_sends_what_the_read_fetched, DATA WIRED)
{
	enum { LENGTH = 20000, COPY = 30000 };

	CONNECT();
	AT(B) fill(b->buffer, LENGTH, 1);
	AT(A) {
		POST(a, READ, LENGTH, .unsignalled = true);
		PERFORM(a, SUCCESS, WRITE, LENGTH, .id = 1, .remote_offset = COPY, .flags = IBV_SEND_FENCE);
	}
	AT(B) CHECK_PATTERN(b->buffer + COPY, LENGTH, 1);
}

CASE(unsignalled_requests_run_and_do_not_complete, PAIRED WIRED)
{
	CONNECT();
	AT(A) {
		fill(a->buffer, 1000, 1);
		for (size_t at = 0; at < 900; at += 100)
			POST(a, WRITE, 100, .offset = at, .remote_offset = at, .unsignalled = true);
		PERFORM(a, SUCCESS, WRITE, 100, .id = 1, .offset = 900, .remote_offset = 900);
		EXPECT_NOTHING(a);
	}
	AT(B) {
		CHECK_HOLDS(b, 0, 1000, 1);
		EXPECT_NOTHING(b);
	}
}

CASE(sq_sig_all_signals_every_request, PAIRED WIRED)
{
	CONNECT(.signal_all = true);
	AT(A) PERFORM(a, SUCCESS, WRITE, 8, .unsignalled = true);
}

CASE(largest_message_and_one_byte_more, "asleep+exclusive")
{
	const size_t largest = (size_t)2048 * MIB;

	CONNECT(.size = largest + KIB);
	CHECK_EQ(b->port.max_msg_sz, largest);
	AT(B) RECEIVE(b, 1, 0, largest);
	AT(A) {
		fill(a->buffer, largest, 1);
		PERFORM(a, SUCCESS, SEND, largest);
	}
	AT(B) {
		CHECK_EQ(EXPECT(b, 1, SUCCESS).byte_len, largest);
		CHECK_HOLDS(b, 0, largest, 1);
	}
	AT(A) {
		PERFORM(a, SUCCESS, READ, largest, .offset = 1);
		CHECK_PATTERN(a->buffer + 1, largest, 1);
		PERFORM(a, LOC_LEN_ERR, WRITE, largest + 1);
	}
	AT(B) CHECK_BLANK(b->buffer + largest, KIB);
}
