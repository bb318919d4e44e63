/* The device, and making and freeing its objects. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "work.h"

CASE(infiniband_port_is_active_with_a_lid, ALONE)
{
	__be16 pkey;

	OPEN();
	CHECK_OK(strcmp(ibv_get_device_name(a->context->device), "soft0"));
	CHECK_EQ(a->port.state, IBV_PORT_ACTIVE);
	CHECK_EQ(a->port.link_layer, IBV_LINK_LAYER_INFINIBAND);
	CHECK(a->port.lid != 0);
	CHECK(a->limits.node_guid != 0);
	CHECK_EQ(a->limits.node_guid, ibv_get_device_guid(a->context->device));
	CHECK_EQ(a->limits.atomic_cap, IBV_ATOMIC_HCA);
	CHECK_THAT(a->context->num_comp_vectors, >=, 1);
	CHECK_OK(ibv_query_pkey(a->context, PORT, 0, &pkey));
	CHECK_EQ(pkey, 0xffff);
	CHECK_EQ(ibv_query_port(a->context, a->limits.phys_port_cnt + 1, &a->port), EINVAL);
}

CASE(ethernet_port_has_the_loopback_gid, ALONE "+ethernet")
{
	const uint8_t loopback[16] = {[10] = 0xff, 0xff, 127, 0, 0, 1};

	OPEN();
	CHECK_EQ(a->port.state, IBV_PORT_ACTIVE);
	CHECK_EQ(a->port.link_layer, IBV_LINK_LAYER_ETHERNET);
	CHECK_OK(memcmp(a->gid.raw, loopback, sizeof loopback));
}

CASE(empty_gid_slot_has_no_data, ALONE " local+ethernet")
{
	struct ibv_gid_entry entry;

	OPEN();
	CHECK_OK(ibv_query_gid_ex(a->context, PORT, 0, &entry, 0));
	CHECK_OK(memcmp(&entry.gid, &a->gid, sizeof entry.gid));
	CHECK_EQ(ibv_query_gid_ex(a->context, PORT, a->port.gid_tbl_len - 1, &entry, 0), ENODATA);
	CHECK_EQ(ibv_query_gid_ex(a->context, PORT, a->port.gid_tbl_len, &entry, 0), EINVAL);
}

CASE(registration_needs_memory_that_allows_the_access, ALONE " " CONFINED("local"))
{
	size_t page = getpagesize();

	OPEN();
	uint8_t *pages = map_blank(4 * page);
	CHECK_OK(mprotect(pages, page, PROT_READ));
	CHECK_OK(munmap(pages + 2 * page, page));
	CHECK_FAILS(ibv_reg_mr(a->pd, pages + 2 * page, 1, 0), NULL, EFAULT);
	CHECK_FAILS(ibv_reg_mr(a->pd, pages + page, 3 * page, FULL_ACCESS), NULL, EFAULT);
	CHECK_FAILS(ibv_reg_mr(a->pd, pages, page, IBV_ACCESS_LOCAL_WRITE), NULL, EFAULT);
	CHECK_FAILS(ibv_reg_mr(a->pd, pages + page - 1, 2, FULL_ACCESS), NULL, EFAULT);
	CHECK_OK(ibv_dereg_mr(MUST(ibv_reg_mr(a->pd, pages, 2 * page, IBV_ACCESS_REMOTE_READ))));
	CHECK_OK(mprotect(pages, page, PROT_NONE));
	CHECK_FAILS(ibv_reg_mr(a->pd, pages, page, IBV_ACCESS_REMOTE_READ), NULL, EFAULT);
}

CASE(remote_changes_need_local_write, ALONE)
{
	OPEN();
	CHECK_FAILS(ibv_reg_mr(a->pd, a->buffer, 8, IBV_ACCESS_REMOTE_WRITE), NULL, EINVAL);
	CHECK_FAILS(ibv_reg_mr(a->pd, a->buffer, 8, IBV_ACCESS_REMOTE_ATOMIC), NULL, EINVAL);
}

CASE(objects_in_use_are_busy_and_stay_usable, "local asleep")
{
	CONNECT(.srq = true, .channel = true);
	AT(B) {
		CHECK_EQ(ibv_dealloc_pd(b->pd), EBUSY);
		CHECK_EQ(ibv_destroy_cq(b->cq), EBUSY);
		CHECK_EQ(ibv_destroy_srq(b->srq), EBUSY);
		CHECK_EQ(ibv_destroy_comp_channel(b->channel), EBUSY);
	}
	check_traffic();
	pair_close();
}

CASE(a_region_or_an_address_keeps_its_pd_busy, ALONE)
{
	OPEN();
	struct ibv_pd *pd = MUST(ibv_alloc_pd(a->context));
	struct ibv_ah_attr path = end_transition(a, IBV_QPS_RTR).attr.ah_attr;
	struct ibv_mr *mr = MUST(ibv_reg_mr(pd, a->buffer, 8, 0));

	CHECK_EQ(ibv_dealloc_pd(pd), EBUSY);
	CHECK_OK(ibv_dereg_mr(mr));
	struct ibv_ah *ah = MUST(ibv_create_ah(pd, &path));
	CHECK_EQ(ibv_dealloc_pd(pd), EBUSY);
	CHECK_OK(ibv_destroy_ah(ah));
	CHECK_OK(ibv_dealloc_pd(pd));
}
