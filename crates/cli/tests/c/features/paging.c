/* On-demand paging. */
#include <sys/mman.h>
#include <unistd.h>

#include "work.h"

enum { ON_DEMAND = FULL_ACCESS | IBV_ACCESS_ON_DEMAND, AREA = MIB };

static void make_implicit(struct end *end)
{
	end_deregister(end);
	end->mr = MUST(ibv_reg_mr(end->pd, NULL, SIZE_MAX, ON_DEMAND));
	end->window.rkey = end->mr->rkey;
	/* The helpers count offsets from here. */
	end->mr->addr = end->buffer;
}

static uint8_t *map_fresh(void *address, size_t length, int protection)
{
	int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address ? MAP_FIXED : 0);
	uint8_t *area = mmap(address, length, protection, flags, -1, 0);

	CHECK(area != MAP_FAILED);
	madvise(area, length, MADV_NOHUGEPAGE);
	return area;
}

static size_t resident_bytes(uint8_t *area)
{
	unsigned char pages[AREA / (4 * KIB)];
	size_t page = getpagesize(), bytes = 0;

	CHECK_OK(mincore(area, AREA, pages));
	for (size_t i = 0; i < AREA / page; i++)
		bytes += pages[i] & 1 ? page : 0;
	return bytes;
}

CASE(implicit_region_serves_every_operation, DATA)
{
	CONNECT();
	AT(A) make_implicit(a);
	AT(B) make_implicit(b);
	check_traffic();
	AT(B) *(uint64_t *)b->buffer = 40;
	AT(A) {
		PERFORM(a, SUCCESS, FETCH_ADD, 8, .compare_add = 2);
		CHECK_EQ(*(uint64_t *)a->buffer, 40);
	}
	AT(B) CHECK_EQ(*(uint64_t *)b->buffer, 42);
}

static void on_demand_traffic(enum ibv_qp_type type)
{
	struct ibv_device_attr_ex attr;

	CONNECT(.type = type, .srq = true);
	AT(A) {
		CHECK_OK(ibv_query_device_ex(a->context, NULL, &attr));
		CHECK_EQ(attr.odp_caps.general_caps, IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT);
		make_implicit(a);
	}
	AT(B) make_implicit(b);
	check_traffic();
}

CASE(uc_with_an_srq, "asleep") { on_demand_traffic(IBV_QPT_UC); }
CASE(ud_with_an_srq, "asleep") { on_demand_traffic(IBV_QPT_UD); }

CASE(region_follows_the_mapping, PAIRED)
{
	const size_t far = (size_t)1 << 32;
	uint8_t *area = map_fresh(NULL, far + AREA, PROT_NONE);

	CONNECT();
	AT(B) end_expose(b, area, far + AREA, ON_DEMAND);
	for (unsigned seed = 0; seed < 2; seed++) {
		AT(B) map_fresh(area + far, AREA, PROT_READ | PROT_WRITE);
		AT(A) {
			fill(a->buffer, KIB, seed);
			PERFORM(a, SUCCESS, WRITE, KIB, .remote_offset = far);
		}
		AT(B) {
			CHECK_EQ(resident_bytes(area + far), getpagesize());
			CHECK_PATTERN(area + far, KIB, seed);
		}
	}
	AT(A) PERFORM(a, REM_ACCESS_ERR, WRITE, 8, .remote_offset = far + AREA);
}

CASE(missing_page_is_an_error, PAIRED NATIVE)
{
	CONNECT();
	AT(A) make_implicit(a);
	AT(B) {
		make_implicit(b);
		b->window.address = 8;
	}
	AT(A) PERFORM(a, REM_ACCESS_ERR, WRITE, 8);
	pair_reconnect();
	AT(B) b->window.address = (uintptr_t)b->buffer;
	AT(A) {
		a->mr->addr = (void *)8;
		PERFORM(a, LOC_PROT_ERR, WRITE, 8);
	}
	AT(B) CHECK_UNTOUCHED(b);
}

static void check_protection(int protection, enum ibv_wr_opcode opcode, enum ibv_wc_status status)
{
	AT(B) {
		CHECK_OK(mprotect(b->buffer, b->size, protection));
		if (opcode == SEND)
			RECEIVE(b, 0, 0, 8);
	}
	AT(A) {
		fill(a->buffer, 8, 1);
		perform(HERE, a, WORK(opcode, 8, .compare_add = 1), status);
	}
	AT(B) {
		CHECK_OK(mprotect(b->buffer, b->size, PROT_READ));
		CHECK_UNTOUCHED(b);
	}
	pair_reconnect();
}

CASE(page_protection_holds, PAIRED " spinning")
{
	CONNECT();
	AT(B) make_implicit(b);
	check_protection(PROT_READ, READ, IBV_WC_SUCCESS);
	check_protection(PROT_READ, WRITE, IBV_WC_REM_ACCESS_ERR);
	check_protection(PROT_READ, FETCH_ADD, IBV_WC_REM_ACCESS_ERR);
	check_protection(PROT_READ, SEND, IBV_WC_REM_OP_ERR);
	check_protection(PROT_NONE, READ, IBV_WC_REM_ACCESS_ERR);
}

#define ADVISE(pd, advice, flags, sge) ibv_advise_mr(pd, IBV_ADVISE_MR_ADVICE_##advice, flags, sge, 1)

CASE(prefetch_brings_pages_in, ALONE)
{
	uint8_t *area = map_fresh(NULL, AREA, PROT_READ | PROT_WRITE);

	OPEN();
	struct ibv_mr *mr = end_expose(a, area, AREA, ON_DEMAND);
	struct ibv_sge first = slice(mr, 0, AREA / 2), all = slice(mr, 0, AREA);

	CHECK_OK(ADVISE(a->pd, PREFETCH_NO_FAULT, IBV_ADVISE_MR_FLAG_FLUSH, &all));
	CHECK_EQ(resident_bytes(area), 0);
	CHECK_OK(ADVISE(a->pd, PREFETCH_WRITE, IBV_ADVISE_MR_FLAG_FLUSH, &first));
	CHECK_EQ(resident_bytes(area), AREA / 2);
	CHECK_OK(ADVISE(a->pd, PREFETCH, 0, &all));
	WAIT_UNTIL(resident_bytes(area) == AREA);
}

CASE(bad_advice_is_refused, ALONE)
{
	uint8_t *area = map_fresh(NULL, AREA, PROT_READ | PROT_WRITE);

	OPEN();
	struct ibv_mr *mr = end_expose(a, area, AREA, IBV_ACCESS_ON_DEMAND);
	struct ibv_sge all = slice(mr, 0, AREA), beyond = slice(mr, 1, AREA), pinned = slice(a->mr, 0, 8);

	CHECK_EQ(ADVISE(a->pd, PREFETCH_WRITE, 0, &all), EPERM);
	CHECK_EQ(ADVISE(b->pd, PREFETCH, 0, &all), EPERM);
	CHECK_EQ(ADVISE(a->pd, PREFETCH, 0, &beyond), EFAULT);
	CHECK_EQ(ADVISE(a->pd, PREFETCH, 0, &pinned), EINVAL);
	CHECK_EQ(ADVISE(a->pd, PREFETCH, 2, &all), EINVAL);
	CHECK_EQ(ibv_advise_mr(a->pd, 9, 0, &all, 1), EOPNOTSUPP);
	CHECK_OK(munmap(area, AREA));
	CHECK_EQ(ADVISE(a->pd, PREFETCH, IBV_ADVISE_MR_FLAG_FLUSH, &all), EFAULT);
	CHECK_OK(ibv_dereg_mr(mr));
	CHECK_EQ(ADVISE(a->pd, PREFETCH, 0, &all), ENOENT);
	CHECK_FAILS(ibv_reg_mr(a->pd, NULL, SIZE_MAX, ON_DEMAND | IBV_ACCESS_HUGETLB), NULL, EINVAL);
}
