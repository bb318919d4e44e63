/* Thread domains, parent domains and their allocators, and the buffers that domains allocate. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <valgrind/memcheck.h>

#include "newer.h"

/* What the allocator has handed out in this process. Freed blocks become inaccessible. */
static struct ledger {
	struct ibv_pd *pd;
	bool declines, fails;
	int calls, live;
	struct block {
		uint8_t *start;
		size_t size;
		uint64_t type;
	} blocks[8];
} ledger;

static void *lend(struct ibv_pd *pd, void *context, size_t size, size_t alignment, uint64_t type)
{
	CHECK(pd == ledger.pd && context == &ledger && alignment <= 64 * KIB);
	if (ledger.declines || ledger.fails)
		return ledger.fails ? NULL : IBV_ALLOCATOR_USE_DEFAULT;
	CHECK_THAT(ledger.calls, <, COUNT(ledger.blocks));
	uint8_t *start = memset(map_blank(size), 0, size);

	ledger.blocks[ledger.calls++] = (struct block){start, size, type};
	ledger.live++;
	return start;
}

static void take_back(struct ibv_pd *pd, void *context, void *start, uint64_t type)
{
	struct block *block = ledger.blocks;

	CHECK(pd == ledger.pd && context == &ledger);
	for (; block->start != start; block++)
		CHECK(block < ledger.blocks + ledger.calls);
	CHECK_EQ(block->type, type);
	CHECK_OK(mprotect(start, block->size, PROT_NONE));
	ledger.live--;
}

static struct ibv_pd *parent_of(const struct end *end, struct ibv_td *td)
{
	struct ibv_parent_domain_init_attr attr = {
		.pd = end->pd,
		.td = td,
		.comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT,
		.alloc = lend,
		.free = take_back,
		.pd_context = &ledger,
	};

	return ledger.pd = ibv_alloc_parent_domain(end->context, &attr);
}

static struct ibv_cq_ex *create_cq(const struct end *end, struct ibv_pd *parent)
{
	struct ibv_cq_init_attr_ex attr = {
		.cqe = 100, .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD, .parent_domain = parent};

	return ibv_create_cq_ex(end->context, &attr);
}

/* Makes the CQ and the QP anew in a parent domain. The region stays in the plain one. */
static void adopt(struct end *end, struct ibv_td *td)
{
	end_destroy_qp(end);
	CHECK_OK(ibv_destroy_cq(end->cq));
	end->pd = MUST(parent_of(end, td));
	end->cq_ex = MUST(create_cq(end, end->pd));
	end->cq = ibv_cq_ex_to_cq(end->cq_ex);
	end_create_qp(end);
}

static bool block_holds(int index, uint64_t value)
{
	/* Entries have padding. */
	VALGRIND_MAKE_MEM_DEFINED(ledger.blocks[index].start, ledger.blocks[index].size);
	return memmem(ledger.blocks[index].start, ledger.blocks[index].size, &value, sizeof value);
}

CASE(queues_live_in_the_allocators_memory, "asleep polling stopped")
{
	const uint64_t id = 0x0123456789abcdef;

	OPEN();
	AT(A) adopt(a, NULL);
	pair_connect();
	check_traffic();
	pair_reconnect();
	AT(A) {
		CHECK_EQ(ledger.live, 2);
		POST(a, WRITE, 8, .id = id);
		WAIT_UNTIL(block_holds(0, id));
		CHECK(block_holds(1, id));
		CHECK_OK(ibv_resize_cq(a->cq, 1000));
		CHECK(ledger.live == 2 && block_holds(2, id));
		EXPECT(a, id, SUCCESS);
	}
	check_traffic();
	AT(A) {
		end_destroy_qp(a);
		CHECK_EQ(ibv_dealloc_pd(a->pd), EBUSY);
		CHECK_OK(ibv_destroy_cq(a->cq));
		CHECK_EQ(ledger.live, 0);
		CHECK_OK(ibv_dealloc_pd(a->pd));
	}
}

CASE(allocator_may_decline_or_fail, "asleep")
{
	ledger.declines = true;
	OPEN();
	AT(A) adopt(a, NULL);
	AT(B) adopt(b, NULL);
	pair_connect();
	check_traffic();
	ledger.fails = true;
	AT(A) {
		struct ibv_qp_init_attr attr = {
			.send_cq = a->cq, .recv_cq = a->cq, .cap = a->cap, .qp_type = IBV_QPT_RC};

		CHECK_FAILS(create_cq(a, a->pd), NULL, ENOMEM);
		CHECK_FAILS(ibv_create_qp(a->pd, &attr), NULL, ENOMEM);
		CHECK_EQ(ibv_resize_cq(a->cq, 1000), ENOMEM);
	}
	check_traffic();
}

CASE(thread_domain_carries_traffic, "asleep")
{
	OPEN();
	AT(A) adopt(a, MUST(ibv_alloc_td(a->context, &(struct ibv_td_init_attr){0})));
	pair_connect();
	check_traffic();
	AT(A) {
		POST(a, WRITE, 8, .id = 7);
		WAIT_UNTIL(ibv_start_poll(a->cq_ex, &(struct ibv_poll_cq_attr){0}) == 0);
		CHECK_EQ(a->cq_ex->wr_id, 7);
		ibv_end_poll(a->cq_ex);
	}
}

CASE(domains_in_use_stay, ALONE)
{
	OPEN();
	struct end plain = {.context = a->context, .pd = MUST(ibv_alloc_pd(a->context))};
	struct ibv_td *td = MUST(ibv_alloc_td(a->context, &(struct ibv_td_init_attr){0}));

	CHECK_FAILS(parent_of(b, td), NULL, EINVAL);
	CHECK_FAILS(parent_of(&(struct end){.context = a->context}, NULL), NULL, EINVAL);
	CHECK_FAILS(create_cq(a, a->pd), NULL, EINVAL);
	struct ibv_pd *parent = MUST(parent_of(&plain, td));

	CHECK_FAILS(create_cq(b, parent), NULL, EINVAL);
	CHECK_EQ(ibv_dealloc_td(td), EBUSY);
	CHECK_EQ(ibv_dealloc_pd(plain.pd), EBUSY);
	CHECK_OK(ibv_dealloc_pd(parent));
	CHECK_OK(ibv_dealloc_td(td));
	CHECK_OK(ibv_dealloc_pd(plain.pd));
}

CASE(allocated_buffer_takes_writes, PAIRED)
{
	void *buf = NULL;
	uint8_t *start = NULL;
	struct ibv_mr *mr = NULL;

	CONNECT();
	AT(B) {
		start = MUST(alloc_buf(b->pd, 3 * KIB, &buf));
		CHECK_EQ((uintptr_t)start % (4 * KIB), 0);
		CHECK_FAILS(reg_buf_mr(b->pd, buf, start + 1, 3 * KIB, FULL_ACCESS), NULL, EINVAL);
		CHECK_FAILS(reg_buf_mr(b->pd, buf, b->buffer, 8, FULL_ACCESS), NULL, EINVAL);
		CHECK_FAILS(reg_buf_mr(MUST(ibv_alloc_pd(b->context)), buf, start, 8, 0), NULL, EINVAL);
		mr = MUST(reg_buf_mr(b->pd, buf, start + KIB, KIB, FULL_ACCESS));
		b->window = (struct window){(uintptr_t)mr->addr, mr->rkey};
	}
	AT(A) {
		fill(a->buffer, KIB, 1);
		PERFORM(a, SUCCESS, WRITE, KIB);
		PERFORM(a, REM_ACCESS_ERR, WRITE, KIB, .remote_offset = 1);
	}
	AT(B) {
		check_uniform(HERE, start, KIB, 0);
		CHECK_PATTERN(start + KIB, KIB, 1);
		CHECK_OK(ibv_dereg_mr(mr));
		free_buf(buf);
	}
}

CASE(buffer_comes_from_the_allocator, ALONE)
{
	void *buf;

	OPEN();
	struct ibv_pd *parent = MUST(parent_of(a, NULL));
	uint8_t *start = MUST(alloc_buf(parent, KIB, &buf));

	CHECK(start == ledger.blocks[0].start);
	CHECK_EQ(ibv_dealloc_pd(parent), EBUSY);
	free_buf(buf);
	CHECK_EQ(ledger.live, 0);
	CHECK_OK(ibv_dealloc_pd(parent));
}
