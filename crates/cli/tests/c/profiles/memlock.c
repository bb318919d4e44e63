/* --memlock. */
#include <stdlib.h>
#include <unistd.h>

#include "paths.h"

/* In the outer run, starts the case again with a limit of 1 MiB. Returns whether this is that run. */
static bool is_limited(const char *name)
{
	if (atol(getenv("SOFTVERBS_MEMLOCK")) == MIB)
		return true;
	passes_under("--memlock 1M", name, "local");
	return false;
}

CASE(regions_count_by_whole_pages_and_each_time, ALONE NATIVE)
{
	if (!is_limited("memlock::regions_count_by_whole_pages_and_each_time"))
		return;
	listen_in();
	struct ibv_pd *pd = MUST(ibv_alloc_pd(open_device(0)));
	uint8_t *memory = map_blank(4 * MIB);
	size_t page = getpagesize();

	CHECK_FAILS(ibv_reg_mr(pd, memory + 1, MIB, 0), NULL, ENOMEM);
	SAID("*ibv_reg_mr failed with ENOMEM: it would lock %zu bytes *limit of 1048576; *ulimit -l*", MIB + page);
	struct ibv_mr *half = MUST(ibv_reg_mr(pd, memory, MIB / 2, 0));
	MUST(ibv_reg_mr(pd, memory, MIB / 2, 0));
	CHECK_FAILS(ibv_reg_mr(pd, memory, 1, 0), NULL, ENOMEM);
	MUST(ibv_reg_mr(pd, memory, 4 * MIB, IBV_ACCESS_ON_DEMAND));
	CHECK_OK(ibv_dereg_mr(half));
	MUST(ibv_reg_mr(pd, memory, MIB / 2, 0));
}

CASE(queues_count_too, ALONE NATIVE)
{
	if (!is_limited("memlock::queues_count_too"))
		return;
	struct ibv_context *context = open_device(0);
	struct ibv_pd *pd = MUST(ibv_alloc_pd(context));
	struct ibv_cq *cq = MUST(ibv_create_cq(context, 100, NULL, NULL, 0));
	struct ibv_qp_init_attr attr = {.send_cq = cq, .recv_cq = cq, .cap = {4096, 1, 1, 1}, .qp_type = IBV_QPT_RC};
	struct ibv_srq_init_attr shared = {.attr = {.max_wr = 32768, .max_sge = 4}};

	CHECK_FAILS(ibv_create_cq(context, 20000, NULL, NULL, 0), NULL, ENOMEM);
	CHECK_EQ(ibv_resize_cq(cq, 20000), ENOMEM);
	CHECK_FAILS(ibv_create_srq(pd, &shared), NULL, ENOMEM);
	struct ibv_qp *qp = MUST(ibv_create_qp(pd, &attr));
	CHECK_FAILS(ibv_create_qp(pd, &attr), NULL, ENOMEM);
	CHECK_OK(ibv_destroy_qp(qp));
	MUST(ibv_create_qp(pd, &attr));
}

CASE(a_size_needs_a_unit, ALONE NATIVE)
{
	struct output run = softverbs("run --memlock 64 -- true");

	SHOWS(run.text, "*a size with a unit, such as 64K*");
	CHECK_EQ(run.status, 2);
}
