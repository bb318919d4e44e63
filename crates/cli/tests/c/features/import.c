/* Importing a context and its objects. */
#include <unistd.h>

#include "work.h"

static struct ibv_context *import(const struct end *end)
{
	return MUST(ibv_import_device(dup(end->context->cmd_fd)));
}

CASE(imported_objects_carry_traffic, PAIRED)
{
	OPEN();
	AT(B) {
		struct end original = *b;

		end_destroy_qp(b);
		b->context = import(&original);
		b->pd = MUST(ibv_import_pd(b->context, original.pd->handle));
		b->mr = MUST(ibv_import_mr(b->pd, original.mr->handle));
		CHECK(!b->mr->addr && b->mr->length == b->size && b->mr->rkey == original.mr->rkey);
		b->mr->addr = b->buffer;
		ibv_unimport_mr(original.mr);
		ibv_unimport_pd(original.pd);
		b->cq = MUST(ibv_create_cq(b->context, 100, NULL, NULL, 0));
		end_create_qp(b);
	}
	pair_connect();
	check_traffic();
}

CASE(deregistering_an_import_ends_the_region, "asleep")
{
	CONNECT();
	AT(B) {
		CHECK_OK(ibv_dereg_mr(MUST(ibv_import_mr(b->pd, b->mr->handle))));
		CHECK_FAILS(ibv_import_mr(b->pd, b->mr->handle), NULL, ENOENT);
	}
	AT(A) PERFORM(a, REM_ACCESS_ERR, WRITE, 8);
	AT(B) ibv_unimport_mr(b->mr);
}

CASE(device_memory_is_shared, ALONE)
{
	OPEN();
	struct ibv_dm *dm = MUST(ibv_alloc_dm(a->context, &(struct ibv_alloc_dm_attr){.length = KIB}));
	struct ibv_context *context = import(a);
	struct ibv_dm *imported = MUST(ibv_import_dm(context, dm->handle));

	fill(a->buffer, KIB, 1);
	CHECK_OK(ibv_memcpy_to_dm(dm, 0, a->buffer, KIB));
	CHECK_OK(ibv_memcpy_from_dm(b->buffer, imported, 0, KIB));
	CHECK_HOLDS(b, 0, KIB, 1);
	ibv_unimport_dm(imported);
	CHECK_OK(ibv_close_device(context));
	CHECK_OK(ibv_free_dm(dm));
}

static void import_in_child(void)
{
	CHECK_FAILS(ibv_import_device(dup(a->context->cmd_fd)), NULL, EOPNOTSUPP);
}

CASE(foreign_objects_are_refused, ALONE)
{
	OPEN();
	CHECK_FAILS(ibv_import_device(-1), NULL, EBADF);
	CHECK_FAILS(ibv_import_pd(a->context, b->pd->handle), NULL, ENOENT);
	CHECK_FAILS(ibv_import_mr(a->pd, b->mr->handle), NULL, ENOENT);
	CHECK_FAILS(ibv_import_mr(MUST(ibv_alloc_pd(a->context)), a->mr->handle), NULL, EINVAL);
	CHECK_EQ(ibv_dealloc_pd(MUST(ibv_import_pd(import(a), a->pd->handle))), EBUSY);
	CHECK_OK(wait_status(spawn(import_in_child)));
}
