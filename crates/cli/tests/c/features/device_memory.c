/* Device memory and its zero-based regions. */
#include "work.h"

enum { ZERO_BASED = FULL_ACCESS | IBV_ACCESS_ZERO_BASED, SIZE = 4 * KIB, START = 64 };

static struct ibv_dm *allocate(const struct end *end, size_t length)
{
	return ibv_alloc_dm(end->context, &(struct ibv_alloc_dm_attr){.length = length, .log_align_req = 3});
}

/* Makes KIB bytes from START on the end's region and window. */
static struct ibv_dm *move_to_device(struct end *end)
{
	struct ibv_dm *dm = MUST(allocate(end, SIZE));

	CHECK_OK(ibv_memcpy_to_dm(dm, 0, end->buffer, SIZE));
	end_deregister(end);
	end->mr = MUST(ibv_reg_dm_mr(end->pd, dm, START, KIB, ZERO_BASED));
	end->window = (struct window){0, end->mr->rkey};
	return dm;
}

CASE(data_moves_between_two_stores, DATA)
{
	struct ibv_dm *dm[2] = {0};

	CONNECT();
	AT(B) {
		dm[B] = move_to_device(b);
		RECEIVE(b, 1, 400, 100);
	}
	AT(A) {
		fill(a->buffer + START, 400, 1);
		dm[A] = move_to_device(a);
		PERFORM(a, SUCCESS, WRITE, 400);
		PERFORM(a, SUCCESS, SEND, 100);
		PERFORM(a, SUCCESS, READ, 400, .offset = KIB - 400);
		CHECK_OK(ibv_memcpy_from_dm(a->buffer + SIZE, dm[A], START + KIB - 400, 400));
		CHECK_PATTERN(a->buffer + SIZE, 400, 1);
		PERFORM(a, REM_ACCESS_ERR, WRITE, 8, .remote_offset = KIB - 7);
	}
	AT(B) {
		EXPECT(b, 1, SUCCESS);
		CHECK_OK(ibv_memcpy_from_dm(b->buffer, dm[B], 0, SIZE));
		CHECK_BLANK(b->buffer, START);
		CHECK_PATTERN(b->buffer + START, 400, 1);
		CHECK_PATTERN(b->buffer + START + 400, 100, 1);
		CHECK_BLANK(b->buffer + START + 500, SIZE - START - 500);
	}
}

CASE(atomics_reach_it, PAIRED)
{
	struct ibv_dm *dm = NULL;
	uint64_t word = 40;

	CONNECT();
	AT(B) CHECK_OK(ibv_memcpy_to_dm(dm = move_to_device(b), START + 8, &word, 8));
	AT(A) PERFORM(a, SUCCESS, FETCH_ADD, 8, .remote_offset = 8, .compare_add = 2);
	AT(B) {
		CHECK_OK(ibv_memcpy_from_dm(&word, dm, START + 8, 8));
		CHECK_EQ(word, 42);
	}
}

CASE(bad_use_is_refused, ALONE)
{
	OPEN();
	struct ibv_dm *dm = move_to_device(a);

	CHECK_EQ(ibv_memcpy_to_dm(dm, 2, a->buffer, 4), EINVAL);
	CHECK_EQ(ibv_memcpy_from_dm(a->buffer, dm, 0, 3), EINVAL);
	CHECK_EQ(ibv_memcpy_to_dm(dm, SIZE - 4, a->buffer, 8), EFAULT);
	CHECK_EQ(ibv_memcpy_from_dm(a->buffer, dm, UINT64_MAX - 3, 8), EFAULT);
	CHECK_FAILS(ibv_reg_dm_mr(a->pd, dm, 4, SIZE, ZERO_BASED), NULL, EINVAL);
	CHECK_FAILS(ibv_reg_dm_mr(a->pd, dm, 0, SIZE, FULL_ACCESS), NULL, EINVAL);
	CHECK_FAILS(ibv_reg_dm_mr(b->pd, dm, 0, SIZE, ZERO_BASED), NULL, EINVAL);
	CHECK_EQ(ibv_free_dm(dm), EBUSY);
	end_deregister(a);
	CHECK_OK(ibv_free_dm(dm));
}

CASE(store_is_as_large_as_advertised, ALONE)
{
	struct ibv_device_attr_ex attr;

	OPEN();
	CHECK_OK(ibv_query_device_ex(a->context, NULL, &attr));
	CHECK_FAILS(allocate(a, 0), NULL, EINVAL);
	CHECK_FAILS(allocate(a, attr.max_dm_size + 1), NULL, EINVAL);
	struct ibv_dm *all = MUST(allocate(a, attr.max_dm_size));

	CHECK_FAILS(allocate(b, 4), NULL, ENOMEM);
	CHECK_OK(ibv_free_dm(all));
	MUST(allocate(b, attr.max_dm_size));
}
