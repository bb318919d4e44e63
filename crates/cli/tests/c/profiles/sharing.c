/* The processes of a host share what its adapter has. */
#include "model.h"

static void *new_qp(struct end *end)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = end->cq, .recv_cq = end->cq, .qp_type = IBV_QPT_UD, .cap = {1, 1, 1, 1, 0}};

	return ibv_create_qp(end->pd, &attr);
}

static void *new_cq(struct end *end) { return ibv_create_cq(end->context, 1, NULL, NULL, 0); }
static void *new_pd(struct end *end) { return ibv_alloc_pd(end->context); }

static void *new_srq(struct end *end)
{
	return ibv_create_srq(end->pd, &(struct ibv_srq_init_attr){.attr = {.max_wr = 1, .max_sge = 1}});
}

static void *new_kib_of_device_memory(struct end *end)
{
	return ibv_alloc_dm(end->context, &(struct ibv_alloc_dm_attr){.length = KIB});
}

/* Returns how many it could make. */
static int use_up(struct end *end, void *(*make)(struct end *))
{
	int count = 0;

	while (make(end))
		count++;
	CHECK_EQ(errno, ENOMEM);
	return count;
}

static void open_ends(int device_of_b)
{
	listen_in();
	pair_open(OPTIONS(.type = IBV_QPT_UD, .frugal = true),
		  OPTIONS(.type = IBV_QPT_UD, .frugal = true, .device = device_of_b));
}

/* The adapter has `limit`, of which each end begins with `own`. */
static void share(void *(*make)(struct end *), int limit, int own)
{
	enum { HELD = 100 };

	open_ends(0);
	AT(B) for (int count = own; count < HELD; count++)
		MUST(make(b));
	AT(A) {
		CHECK_EQ(own + use_up(a, make), limit - HELD);
		SAID("*failed with ENOMEM: *the limit of * is reached, and other processes of this host hold *");
	}
	AT(B) CHECK_EQ(use_up(b, make), 0);
	AT(A) {
		peer_kill();
		CHECK_EQ(use_up(a, make), HELD);
	}
}

CASE(qps_are_shared_and_return_after_a_kill, "asleep+efa") { share(new_qp, 256, 1); }
CASE(so_are_cqs, "asleep+efa") { share(new_cq, 512, 1); }
CASE(so_are_pds, "asleep+efa") { share(new_pd, 256, 1); }
CASE(so_are_srqs, "asleep+mthca") { share(new_srq, 960, 0); }
CASE(so_is_device_memory, "asleep+mlx5") { share(new_kib_of_device_memory, 128, 0); }

CASE(what_one_destroys_another_can_have, "asleep+efa")
{
	open_ends(0);
	AT(A) CHECK_EQ(use_up(a, new_qp), 254);
	AT(B) end_destroy_qp(b);
	AT(A) CHECK_EQ(use_up(a, new_qp), 1);
	AT(A) CHECK_OK(ibv_close_device(a->context));
	AT(B) CHECK_EQ(use_up(b, new_qp), 256);
}

static void each_has_all(void *(*make)(struct end *), int device_of_b, int count)
{
	open_ends(device_of_b);
	AT(A) CHECK_EQ(use_up(a, make), count);
	AT(B) CHECK_EQ(use_up(b, make), count);
}

CASE(another_adapter_has_its_own, "asleep+efa+two_devices") { each_has_all(new_qp, 1, 255); }
CASE(another_host_has_its_own, "asleep+efa+wire") { each_has_all(new_qp, 0, 255); }
CASE(the_default_adapter_is_not_shared, "asleep") { each_has_all(new_kib_of_device_memory, 0, 256); }

/* The hardware has 128 times as many. */
CASE(a_figure_that_softverbs_has_lowered_is_not_shared, "asleep+mlx5" NATIVE)
{
	each_has_all(new_cq, 0, 131072 - 1);
}

static void use_device_memory_of_parent(void)
{
	CHECK_OK(ibv_free_dm(MUST(new_kib_of_device_memory(a))));
}

CASE(a_forked_child_can_allocate_device_memory, "local+mlx5")
{
	open_ends(0);
	CHECK_OK(wait_status(spawn(use_device_memory_of_parent)));
	CHECK_EQ(use_up(a, new_kib_of_device_memory), 128);
}
