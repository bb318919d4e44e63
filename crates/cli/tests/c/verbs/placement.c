/* Flush and atomic write. */
#include <string.h>

#include "work.h"

/* Older headers lack flush. Its slot follows that of atomic write. */
enum { WITH_FLUSH = 1 << 11, ACCESS_FLUSH = 1 << 8, WC_FLUSH = 8, GLOBAL = 1, PERSISTENT = 2, RANGE = 0, WHOLE = 1 };
typedef void (*flush_call)(struct ibv_qp_ex *, uint32_t, uint64_t, size_t, uint8_t, uint8_t);

static struct ibv_qp_ex *begin(void)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a->qp);

	ibv_wr_start(qp);
	qp->wr_id = 0;
	qp->wr_flags = IBV_SEND_SIGNALED;
	return qp;
}

static int flush(size_t length, uint8_t placement, uint8_t level)
{
	struct ibv_qp_ex *qp = begin();
	flush_call call;

	memcpy(&call, (char *)qp + offsetof(struct ibv_qp_ex, wr_atomic_write) + sizeof call, sizeof call);
	call(qp, b->window.rkey, b->window.address, length, placement, level);
	return ibv_wr_complete(qp);
}

static void connect_flushing(unsigned of_qp, unsigned of_region)
{
	CONNECT(.send_ops = WITH_FLUSH | IBV_QP_EX_WITH_RDMA_WRITE);
	AT(B) {
		struct ibv_qp_attr attr = {.qp_access_flags = REMOTE_ACCESS | of_qp};

		CHECK_OK(ibv_modify_qp(b->qp, &attr, IBV_QP_ACCESS_FLAGS));
		end_expose(b, b->buffer, b->size, FULL_ACCESS | of_region);
	}
}

CASE(a_flush_follows_the_writes_before_it, PAIRED WIRED)
{
	connect_flushing(ACCESS_FLUSH, ACCESS_FLUSH);
	AT(A) {
		fill(a->buffer, a->size, 1);
		POST(a, WRITE, a->size, .unsignalled = true);
		CHECK_OK(flush(b->size, GLOBAL, RANGE));
		CHECK_EQ(EXPECT(a, 0, SUCCESS).opcode, WC_FLUSH);
		CHECK_OK(flush(b->size + 1, GLOBAL, WHOLE));
		EXPECT(a, 0, SUCCESS);
		CHECK_EQ(flush(8, 0, RANGE), EINVAL);
		CHECK_EQ(flush(8, GLOBAL, 2), EINVAL);
		CHECK_OK(flush(b->size + 1, GLOBAL, RANGE));
		EXPECT(a, 0, REM_ACCESS_ERR);
	}
	AT(B) CHECK_HOLDS(b, 0, b->size, 1);
}

CASE(a_flush_needs_its_right_of_both_qp_and_region, "local asleep")
{
	struct { unsigned of_qp, of_region, placement, status; } refusals[] = {
		{0, ACCESS_FLUSH, GLOBAL, IBV_WC_REM_INV_REQ_ERR},
		{ACCESS_FLUSH, 0, GLOBAL, IBV_WC_REM_ACCESS_ERR},
		{ACCESS_FLUSH * 3, ACCESS_FLUSH, PERSISTENT, IBV_WC_REM_ACCESS_ERR},
	};

	for (size_t i = 0; i < COUNT(refusals); i++) {
		connect_flushing(refusals[i].of_qp, refusals[i].of_region);
		AT(A) {
			CHECK_OK(flush(8, refusals[i].placement, RANGE));
			expect(HERE, a, 0, refusals[i].status);
		}
	}
}

static struct ibv_wc write_word(size_t offset, enum ibv_wc_status status)
{
	struct ibv_qp_ex *qp = begin();
	uint8_t word[8];

	fill(word, sizeof word, 6);
	ibv_wr_atomic_write(qp, b->window.rkey, b->window.address + offset, word);
	CHECK_OK(ibv_wr_complete(qp));
	return expect(HERE, a, 0, status);
}

CASE(an_atomic_write_stores_one_aligned_word, PAIRED WIRED)
{
	CONNECT(.send_ops = IBV_QP_EX_WITH_ATOMIC_WRITE, .forbidden = IBV_ACCESS_REMOTE_ATOMIC);
	AT(A) {
		CHECK_EQ(write_word(16, IBV_WC_SUCCESS).opcode, IBV_WC_ATOMIC_WRITE);
		write_word(36, IBV_WC_REM_INV_REQ_ERR);
	}
	AT(B) CHECK_HOLDS(b, 16, 8, 6);
}
