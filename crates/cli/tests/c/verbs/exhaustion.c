/* Running out of address space. */
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "work.h"

enum { MOST = 1 << 21 };

static void *objects[MOST];
static int (*destroyers[MOST])(void *);
static size_t count;

static void leave_room(size_t bytes)
{
	FILE *file = MUST(fopen("/proc/self/statm", "r"));
	struct rlimit limit;
	size_t pages;

	CHECK_EQ(fscanf(file, "%zu", &pages), 1);
	CHECK_OK(fclose(file));
	CHECK_OK(getrlimit(RLIMIT_AS, &limit));
	limit.rlim_cur = pages * getpagesize() + bytes;
	CHECK_OK(setrlimit(RLIMIT_AS, &limit));
}

static struct ibv_ah_attr address;

static void *create_qp(void)
{
	struct ibv_qp_init_attr init = {.send_cq = a->cq, .recv_cq = a->cq, .cap = {64, 64, 1, 1, 0}, .qp_type = IBV_QPT_RC};

	return ibv_create_qp(a->pd, &init);
}

#define KIND(name, creation, destruction)                                                         \
	static void *make_##name(void) { return creation; }                                       \
	static int destroy_##name(void *object) { return destruction(object); }

KIND(qp, create_qp(), ibv_destroy_qp)
KIND(mr, ibv_reg_mr(a->pd, a->buffer, 8, FULL_ACCESS), ibv_dereg_mr)
KIND(cq, ibv_create_cq(a->context, 64, NULL, NULL, 0), ibv_destroy_cq)
KIND(srq, ibv_create_srq(a->pd, &(struct ibv_srq_init_attr){.attr = {64, 1, 0}}), ibv_destroy_srq)
KIND(pd, ibv_alloc_pd(a->context), ibv_dealloc_pd)
KIND(ah, ibv_create_ah(a->pd, &address), ibv_destroy_ah)
KIND(mw, ibv_alloc_mw(a->pd, IBV_MW_TYPE_1), ibv_dealloc_mw)

static const struct kind {
	void *(*make)(void);
	int (*destroy)(void *);
} kinds[] = {
	{make_qp, destroy_qp}, {make_mr, destroy_mr}, {make_cq, destroy_cq}, {make_srq, destroy_srq},
	{make_pd, destroy_pd}, {make_ah, destroy_ah}, {make_mw, destroy_mw},
};

/* Returns how many it could make. */
static size_t exhaust(const struct kind *kind)
{
	size_t first = count;

	while ((objects[count] = kind->make())) {
		destroyers[count++] = kind->destroy;
		CHECK_THAT(count, <, MOST);
	}
	CHECK_EQ(errno, ENOMEM);
	return count - first;
}

static void destroy_all(void)
{
	while (count--)
		CHECK_OK(destroyers[count](objects[count]));
	count = 0;
	/* Some objects need a mapping of their own. */
	malloc_trim(0);
}

static void connect_with_room(size_t bytes)
{
	CONNECT();
	/* Meeting a peer takes address space. With no access to each other's memory, both must do so here. */
	AT(B) PERFORM(b, SUCCESS, READ, 8);
	check_traffic();
	AT(A) {
		address = end_transition(a, IBV_QPS_RTR).attr.ah_attr;
		leave_room(bytes);
	}
}

CASE(creation_fails_and_the_rest_goes_on, "asleep+undumpable" WIRED NATIVE)
{
	connect_with_room(4 * MIB);
	for (size_t first = 0; first < COUNT(kinds); first++) {
		AT(A) {
			CHECK_THAT(exhaust(&kinds[first]), >, 10);
			for (size_t other = 0; other < COUNT(kinds); other++)
				exhaust(&kinds[other]);
		}
		check_traffic();
		AT(A) destroy_all();
	}
	pair_close();
}

CASE(the_program_may_take_the_last_byte, "asleep+undumpable" WIRED NATIVE)
{
	connect_with_room(MIB);
	AT(A) {
		void **taken = NULL;

		for (size_t size = 64 * KIB; size >= sizeof *taken; size = size > KIB ? size / 2 : size - 8)
			for (void **block; (block = malloc(size)); taken = block)
				*block = taken;
		objects[MOST - 1] = taken;
		for (size_t kind = 0; kind < COUNT(kinds); kind++)
			exhaust(&kinds[kind]);
		destroy_all();
	}
	pair_reconnect();
	check_traffic();
	AT(A) PERFORM(a, REM_ACCESS_ERR, WRITE, 8, .remote_offset = b->size);
	pair_close();
}
