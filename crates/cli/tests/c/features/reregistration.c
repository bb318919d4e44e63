/* ibv_rereg_mr. */
#include <sys/mman.h>

#include "work.h"

enum {
	RANGE = IBV_REREG_MR_CHANGE_TRANSLATION,
	DOMAIN = IBV_REREG_MR_CHANGE_PD,
	RIGHTS = IBV_REREG_MR_CHANGE_ACCESS,
};

static void write_is_refused(size_t remote_offset)
{
	AT(A) PERFORM(a, REM_ACCESS_ERR, WRITE, 8, .remote_offset = remote_offset);
	pair_reconnect();
}

CASE(rights_change_under_the_same_key, PAIRED)
{
	CONNECT();
	AT(A) fill(a->buffer, 8, 1);
	AT(B) CHECK_OK(ibv_rereg_mr(b->mr, RIGHTS, NULL, NULL, 0, IBV_ACCESS_REMOTE_READ));
	write_is_refused(0);
	AT(B) CHECK_UNTOUCHED(b);
	transfer(READ, 100);
	AT(B) CHECK_OK(ibv_rereg_mr(b->mr, RIGHTS, NULL, NULL, 0, FULL_ACCESS));
	check_traffic();
}

CASE(region_moves_to_other_memory, PAIRED)
{
	uint8_t *other = map_blank(2 * KIB);

	CONNECT();
	AT(A) fill(a->buffer, KIB, 1);
	AT(B) {
		CHECK_OK(ibv_rereg_mr(b->mr, RANGE, NULL, other, KIB, 0));
		CHECK(b->mr->addr == other && b->mr->length == KIB);
	}
	write_is_refused(0);
	AT(B) b->window.address = (uintptr_t)other;
	write_is_refused(KIB - 7);
	AT(A) PERFORM(a, SUCCESS, WRITE, KIB);
	AT(B) {
		CHECK_PATTERN(other, KIB, 1);
		CHECK_BLANK(other + KIB, KIB);
		CHECK_UNTOUCHED(b);
	}
}

CASE(region_moves_to_another_domain, PAIRED)
{
	struct ibv_pd *other = NULL;

	CONNECT();
	AT(B) {
		other = MUST(ibv_alloc_pd(b->context));
		CHECK_OK(ibv_rereg_mr(b->mr, DOMAIN, other, NULL, 0, 0));
		CHECK(b->mr->pd == other);
		CHECK_EQ(ibv_dealloc_pd(other), EBUSY);
	}
	write_is_refused(0);
	AT(B) {
		CHECK_OK(ibv_rereg_mr(b->mr, DOMAIN, b->pd, NULL, 0, 0));
		CHECK_OK(ibv_dealloc_pd(other));
	}
	check_traffic();
}

CASE(refusal_leaves_the_region_as_it_was, "asleep")
{
	CONNECT();
	AT(B) {
		struct ibv_pd *foreign = MUST(ibv_alloc_pd(open_device(0)));
		uint8_t *gone = map_blank(KIB);
		const int input = IBV_REREG_MR_ERR_INPUT, command = IBV_REREG_MR_ERR_CMD;

		CHECK_OK(munmap(gone, KIB));
		CHECK_FAILS(ibv_rereg_mr(b->mr, 8, NULL, NULL, 0, 0), input, EINVAL);
		CHECK_FAILS(ibv_rereg_mr(b->mr, RANGE, NULL, b->buffer, 0, 0), input, EINVAL);
		CHECK_FAILS(ibv_rereg_mr(b->mr, DOMAIN, NULL, NULL, 0, 0), input, EINVAL);
		CHECK_FAILS(ibv_rereg_mr(b->mr, DOMAIN, b->pd, NULL, 0, FULL_ACCESS), input, EINVAL);
		CHECK_FAILS(ibv_rereg_mr(b->mr, DOMAIN, foreign, NULL, 0, 0), command, EINVAL);
		CHECK_FAILS(ibv_rereg_mr(b->mr, RIGHTS, NULL, NULL, 0, REMOTE_ACCESS), command, EINVAL);
		CHECK_FAILS(ibv_rereg_mr(b->mr, RANGE, NULL, gone, KIB, 0), command, EFAULT);
	}
	check_traffic();
}

CASE(region_with_a_window_stays, ALONE)
{
	CONNECT();
	CHECK_OK(ibv_rereg_mr(b->mr, RIGHTS, NULL, NULL, 0, FULL_ACCESS | IBV_ACCESS_MW_BIND));
	struct ibv_mw *window = MUST(ibv_alloc_mw(b->pd, IBV_MW_TYPE_1));
	struct ibv_mw_bind bind = {.send_flags = IBV_SEND_SIGNALED,
				   .bind_info = {b->mr, (uintptr_t)b->buffer, KIB, IBV_ACCESS_REMOTE_READ}};

	CHECK_OK(ibv_bind_mw(b->qp, window, &bind));
	EXPECT(b, 0, SUCCESS);
	CHECK_FAILS(ibv_rereg_mr(b->mr, RANGE, NULL, b->buffer, 8, 0), IBV_REREG_MR_ERR_CMD, EBUSY);
	CHECK_OK(ibv_dealloc_mw(window));
	CHECK_OK(ibv_rereg_mr(b->mr, RANGE, NULL, b->buffer, 8, 0));
}
