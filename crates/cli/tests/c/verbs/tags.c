/* Tag matching. A sends from the start of its buffer, and B has the SRQ. */
#include <endian.h>
#include <infiniband/tm_types.h>
#include <string.h>

#include "said.h"

/* Only the receiver's own process can match. */
#define AWAKE "local asleep polling asleep+seccomp+undumpable" WIRED

enum {
	TMH = sizeof(struct ibv_tmh),
	REQUEST = TMH + sizeof(struct ibv_rvh),
	CONTEXT = 77,
	MAX_TAGS = 4,
	MATCH = IBV_WC_TM_MATCH,
	VALID = IBV_WC_TM_DATA_VALID,
};

static void connect_matching(void)
{
	OPEN(.size = 256 * KIB);
	AT(B) {
		struct ibv_cq_init_attr_ex cq = {.cqe = 64, .wc_flags = IBV_WC_STANDARD_FLAGS | IBV_WC_EX_WITH_TM_INFO};

		b->cq_ex = MUST(ibv_create_cq_ex(b->context, &cq));
		struct ibv_srq_init_attr_ex srq = {
			.attr = {.max_wr = 64, .max_sge = 1},
			.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_CQ | IBV_SRQ_INIT_ATTR_TM,
			.srq_type = IBV_SRQT_TM,
			.pd = b->pd,
			.cq = ibv_cq_ex_to_cq(b->cq_ex),
			.tm_cap = {.max_num_tags = MAX_TAGS, .max_ops = 8},
		};

		b->srq = MUST(ibv_create_srq_ex(b->context, &srq));
		end_create_qp(b);
		b->cq = srq.cq;
	}
	pair_connect();
}

static int operate(struct ibv_ops_wr *wr)
{
	struct ibv_ops_wr *bad = NULL;
	int error = ibv_post_srq_ops(b->srq, wr, &bad);

	CHECK(!error || bad == wr);
	return error;
}

static uint32_t add(uint64_t id, uint64_t tag, uint64_t mask, size_t offset, size_t length)
{
	struct ibv_sge halves[] = {slice(b->mr, offset, length / 2), slice(b->mr, offset + length / 2, length - length / 2)};
	struct ibv_ops_wr wr = {.opcode = IBV_WR_TAG_ADD, .tm.add = {id, halves, COUNT(halves), tag, mask}};

	CHECK_OK(operate(&wr));
	return wr.tm.handle;
}

static void write_header(enum ibv_tmh_op opcode, uint64_t tag)
{
	*(struct ibv_tmh *)a->buffer = (struct ibv_tmh){.opcode = opcode, .app_ctx = htobe32(CONTEXT), .tag = htobe64(tag)};
}

static void send_tagged(enum ibv_tmh_op opcode, uint64_t tag, size_t length, enum ibv_wc_status status)
{
	write_header(opcode, tag);
	perform(HERE, a, WORK(SEND, TMH + length), status);
}

static void send_eager(uint64_t tag, size_t length, unsigned seed)
{
	fill(a->buffer + TMH, length, seed);
	send_tagged(IBV_TMH_EAGER, tag, length, IBV_WC_SUCCESS);
}

static struct ibv_wc expect_kind(uint64_t id, enum ibv_wc_opcode opcode, unsigned flags)
{
	struct ibv_wc wc = EXPECT(b, id, SUCCESS);

	CHECK_EQ(wc.opcode, opcode);
	CHECK_EQ(wc.wc_flags, flags);
	return wc;
}

CASE(eager_data_goes_to_the_oldest_buffer_that_matches, AWAKE LOSSY)
{
	enum { LONG = 100 * KIB };

	connect_matching();
	AT(B) {
		add(1, 5, ~0ull, 0, KIB);
		add(2, 0x100, 0xf00, KIB, KIB);
		add(3, 0, 0, 2 * KIB, LONG);
	}
	AT(A) {
		send_eager(0x1ab, 100, 2);
		send_eager(0x1ab, LONG, 3);
	}
	AT(B) {
		struct ibv_wc_tm_info info;

		WAIT_UNTIL(ibv_start_poll(b->cq_ex, &(struct ibv_poll_cq_attr){0}) == 0);
		ibv_wc_read_tm_info(b->cq_ex, &info);
		CHECK(b->cq_ex->wr_id == 2 && info.tag == 0x1ab && info.priv == CONTEXT);
		CHECK(ibv_wc_read_wc_flags(b->cq_ex) == (MATCH | VALID) && ibv_wc_read_byte_len(b->cq_ex) == 100);
		ibv_end_poll(b->cq_ex);
		expect_kind(3, IBV_WC_TM_RECV, MATCH);
		CHECK_EQ(expect_kind(3, IBV_WC_TM_RECV, VALID).byte_len, LONG);
		CHECK_BLANK(b->buffer, KIB);
		CHECK_PATTERN(b->buffer + KIB, 100, 2);
		CHECK_PATTERN(b->buffer + 2 * KIB, LONG, 3);
		CHECK_BLANK(b->buffer + 2 * KIB + LONG, KIB);
	}
}

CASE(an_unexpected_message_holds_new_buffers_back_until_it_is_reported, AWAKE)
{
	enum { LONG = 50 * KIB, ROOM = 64 * KIB };
	struct ibv_ops_wr sync = {.wr_id = 9, .opcode = IBV_WR_TAG_SYNC, .flags = IBV_OPS_SIGNALED | IBV_OPS_TM_SYNC};

	connect_matching();
	AT(B) for (int i = 1; i <= 3; i++)
		RECEIVE(b, i, i * ROOM, ROOM);
	AT(A) {
		send_tagged(IBV_TMH_NO_TAG, 5, 0, IBV_WC_SUCCESS);
		send_eager(5, LONG, 1);
	}
	AT(B) add(4, 5, ~0ull, 0, KIB);
	AT(A) send_eager(5, 8, 2);
	AT(B) {
		expect_kind(1, IBV_WC_TM_NO_TAG, 0);
		CHECK_EQ(expect_kind(2, IBV_WC_TM_RECV, 0).byte_len, TMH + LONG);
		CHECK_PATTERN(b->buffer + 2 * ROOM + TMH, LONG, 1);
		expect_kind(3, IBV_WC_TM_RECV, 0);
		for (sync.tm.unexpected_cnt = 1; sync.tm.unexpected_cnt <= 2; sync.tm.unexpected_cnt++) {
			CHECK_OK(operate(&sync));
			expect_kind(9, IBV_WC_TM_SYNC, sync.tm.unexpected_cnt == 1 ? IBV_WC_TM_SYNC_REQ : 0);
		}
	}
	AT(A) send_eager(5, 8, 3);
	AT(B) expect_kind(4, IBV_WC_TM_RECV, MATCH | VALID);
}

enum { DATA_AT = 4 * KIB, FIN_AT = KIB, OFFERED = 100 * KIB };

static void write_offer(void)
{
	*(struct ibv_rvh *)(a->buffer + TMH) =
		(struct ibv_rvh){htobe64((uintptr_t)a->buffer + DATA_AT), htobe32(a->mr->rkey), htobe32(OFFERED)};
	fill(a->buffer + DATA_AT, OFFERED, 4);
	RECEIVE(a, 1, FIN_AT, KIB);
	write_header(IBV_TMH_RNDV, 5);
}

static void offer(void)
{
	write_offer();
	PERFORM(a, SUCCESS, SEND, REQUEST);
}

static void offer_and_take_answer(void)
{
	offer();
	CHECK_EQ(EXPECT(a, 1, SUCCESS).byte_len, REQUEST);
}

/* If the acknowledgement is lost, the answer completes before the offer. */
static void offer_and_take_both_in_any_order(void)
{
	write_offer();
	POST(a, SEND, REQUEST);
	struct ibv_wc both[] = {next_completion(HERE, a), next_completion(HERE, a)};
	struct ibv_wc *sent = both + (both->wr_id != 0), *answer = both + (both->wr_id == 0);

	CHECK(sent->wr_id == 0 && sent->status == IBV_WC_SUCCESS && sent->opcode == IBV_WC_SEND);
	CHECK_EQ(sent->qp_num, a->qpn);
	CHECK(answer->wr_id == 1 && answer->status == IBV_WC_SUCCESS);
	CHECK_EQ(answer->byte_len, REQUEST);
}

static void check_rendezvous(void (*exchange)(void))
{
	connect_matching();
	AT(B) add(1, 5, ~0ull, 8, OFFERED + KIB);
	AT(A) {
		exchange();
		a->buffer[0] = IBV_TMH_FIN;
		CHECK_OK(memcmp(a->buffer + FIN_AT, a->buffer, REQUEST));
	}
	AT(B) {
		expect_kind(1, IBV_WC_TM_RECV, MATCH);
		CHECK_EQ(expect_kind(1, IBV_WC_TM_RECV, VALID).byte_len, OFFERED);
		CHECK_HOLDS(b, 8, OFFERED, 4);
		/* The program still has its whole send queue. */
		for (uint32_t i = 0; i < b->cap.max_send_wr; i++)
			POST(b, WRITE, 0, .unsignalled = true);
		CHECK_EQ(post(b, WORK(WRITE, 0)), ENOMEM);
	}
}

CASE(a_rendezvous_is_read_and_answered_without_the_program, AWAKE)
{
	check_rendezvous(offer_and_take_answer);
}

CASE(a_rendezvous_survives_losses, LOSSY)
{
	check_rendezvous(offer_and_take_both_in_any_order);
}

CASE(failures_complete_the_tagged_buffer, AWAKE)
{
	listen_in();
	connect_matching();
	AT(B) add(1, 5, ~0ull, 0, KIB);
	AT(A) offer();
	AT(B) {
		CHECK_EQ(EXPECT(b, 1, TM_RNDV_INCOMPLETE).byte_len, REQUEST);
		CHECK_EQ(b->buffer[0], IBV_TMH_RNDV);
		add(2, 5, ~0ull, 0, 7);
	}
	AT(A) send_tagged(IBV_TMH_EAGER, 5, 8, IBV_WC_REM_INV_REQ_ERR);
	AT(B) EXPECT(b, 2, LOC_LEN_ERR);
	SAID("*a receive * failed with IBV_WC_LOC_LEN_ERR*too many for the buffer that it matched*");
}

CASE(the_list_is_bounded_and_a_buffer_is_deleted_once, ALONE)
{
	struct ibv_ops_wr one_more = {.opcode = IBV_WR_TAG_ADD}, delete = {.opcode = IBV_WR_TAG_DEL, .flags = IBV_OPS_SIGNALED};

	connect_matching();
	for (int i = 0; i < MAX_TAGS; i++)
		delete.tm.handle = add(i, i, ~0ull, 0, 8);
	CHECK_EQ(operate(&one_more), ENOMEM);
	CHECK_OK(operate(&delete));
	expect_kind(0, IBV_WC_TM_DEL, 0);
	CHECK_OK(operate(&delete));
	EXPECT(b, 0, TM_ERR);
	CHECK_OK(operate(&one_more));
}
