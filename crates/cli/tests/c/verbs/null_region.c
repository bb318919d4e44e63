/* The null region: it reads as zeros, and forgets what is written. */
#include "work.h"

CASE(sends_zeros_and_swallows_data, PAIRED WIRED)
{
	enum { SKIPPED = 50 * KIB, KEPT = 100 };
	struct ibv_mr *null = NULL;

	CONNECT();
	AT(A) {
		null = MUST(ibv_alloc_null_mr(a->pd));
		PERFORM(a, SUCCESS, READ, SKIPPED, .mr = null);
		PERFORM(a, SUCCESS, WRITE, SKIPPED, .mr = null);
		CHECK_OK(ibv_dereg_mr(null));
	}
	AT(B) {
		check_uniform(HERE, b->buffer, SKIPPED, 0);
		null = MUST(ibv_alloc_null_mr(b->pd));
		struct ibv_sge list[] = {{(uintptr_t)b->buffer, SKIPPED, null->lkey}, slice(b->mr, SKIPPED, KEPT)};

		CHECK_OK(receive_list(b, 1, list, COUNT(list)));
		b->window.rkey = null->lkey;
	}
	AT(A) {
		fill(a->buffer + SKIPPED, KEPT, 5);
		PERFORM(a, SUCCESS, SEND, SKIPPED + KEPT);
		PERFORM(a, REM_ACCESS_ERR, WRITE, 8);
	}
	AT(B) {
		CHECK_EQ(EXPECT(b, 1, SUCCESS).byte_len, SKIPPED + KEPT);
		check_uniform(HERE, b->buffer, SKIPPED, 0);
		CHECK_PATTERN(b->buffer + SKIPPED, KEPT, 5);
	}
}
