/* Arguments that Linux refuses, and the error numbers that it gives. */
#include <linux/capability.h>
#include <rdma/rdma_verbs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "ids.h"

#define ZEROED ((struct sockaddr *)&(struct sockaddr_storage){0})

static struct rdma_cm_id *reusing(const char *host)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);

	CHECK_OK(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &(int){1}, sizeof(int)));
	CHECK_OK(rdma_bind_addr(id, ip(host, SERVICE + 2)));
	return id;
}

CASE(clash_with_a_wildcard, "local asleep")
{
	AT(B) {
		bound(RDMA_PS_TCP, HOST, SERVICE);
		bound(RDMA_PS_TCP, "0.0.0.0", SERVICE + 1);
		reusing("0.0.0.0");
	}
	AT(A) {
		client = new_id(RDMA_PS_TCP);
		CHECK_FAILS(rdma_bind_addr(client, ip(HOST, SERVICE)), -1, EADDRINUSE);
		CHECK_FAILS(rdma_bind_addr(client, ip("0.0.0.0", SERVICE)), -1, EADDRNOTAVAIL);
		CHECK_FAILS(rdma_bind_addr(client, ip("::", SERVICE)), -1, EADDRNOTAVAIL);
		CHECK_FAILS(rdma_bind_addr(client, ip(HOST, SERVICE + 1)), -1, EADDRNOTAVAIL);
		CHECK_FAILS(rdma_bind_addr(client, ip("0.0.0.0", SERVICE + 1)), -1, EADDRNOTAVAIL);
		CHECK_FAILS(rdma_listen(reusing(HOST), 0), -1, EADDRNOTAVAIL);
	}
}

CASE(addresses_that_cannot_be_bound, ALONE)
{
	char mapped[64] = "::ffff:";

	client = new_id(RDMA_PS_TCP);
	CHECK_FAILS(rdma_bind_addr(client, ip("255.255.255.255", 0)), -1, EADDRNOTAVAIL);
	CHECK_FAILS(rdma_bind_addr(client, ip(strcat(mapped, HOST), 0)), -1, EADDRNOTAVAIL);
	CHECK_FAILS(rdma_bind_addr(client, ip("fe80::1", 0)), -1, EINVAL);
	CHECK_OK(rdma_bind_addr(client, ip(HOST, 0)));
	CHECK_ADDRESS(rdma_get_peer_addr(client), "0.0.0.0", 0);
	CHECK_FAILS(rdma_bind_addr(client, ip("192.0.2.77", 0)), -1, EINVAL);
}

CASE(low_port_needs_privilege, ALONE)
{
	struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};

	CHECK_OK(syscall(SYS_capset, &header, (struct __user_cap_data_struct[2]){0}));
	client = new_id(RDMA_PS_TCP);
	CHECK_FAILS(rdma_bind_addr(client, ip(HOST, 1023)), -1, EACCES);
	CHECK_OK(rdma_bind_addr(client, ip(HOST, 1024)));
}

CASE(zeroed_source_address, ALONE)
{
	client = new_id(RDMA_PS_TCP);
	CHECK_FAILS(rdma_resolve_addr(client, ZEROED, ip(HOST, SERVICE), TIMEOUT_MS), -1, EINVAL);
	resolve(client, ip(HOST, SERVICE));
	CHECK_FAILS(rdma_resolve_addr(client, NULL, ip(HOST, 9), TIMEOUT_MS), -1, EINVAL);
	CHECK_ADDRESS(rdma_get_peer_addr(client), HOST, SERVICE);
}

CASE(route_timeout_of_zero, ALONE)
{
	CHECK_OK(rdma_resolve_addr(client = new_id(RDMA_PS_TCP), NULL, ip(HOST, SERVICE), TIMEOUT_MS));
	EVENT(client, ADDR_RESOLVED);
	CHECK_FAILS(rdma_resolve_route(client, 0), -1, EINVAL);
	CHECK_OK(rdma_resolve_route(client, 1));
	EVENT(client, ROUTE_RESOLVED);
}

static int set_access(unsigned flags)
{
	return ibv_modify_qp(client->qp, &(struct ibv_qp_attr){.qp_access_flags = flags}, IBV_QP_ACCESS_FLAGS);
}

CASE(unknown_qp_access_flags, ALONE)
{
	equip(&(struct end){0}, client = bound(RDMA_PS_TCP, HOST, 0));
	CHECK_OK(set_access(FULL_ACCESS | IBV_ACCESS_MW_BIND | IBV_ACCESS_ON_DEMAND | IBV_ACCESS_RELAXED_ORDERING));
	CHECK_EQ(set_access(IBV_ACCESS_ZERO_BASED), EINVAL);
	CHECK_EQ(set_access(REMOTE_ACCESS | 1 << 12), EINVAL);
	CHECK_EQ(set_access(1u << 31), EINVAL);
}

static struct rdma_addrinfo *look_up(struct rdma_addrinfo hints)
{
	struct rdma_addrinfo *info;

	CHECK_OK(rdma_getaddrinfo(HOST, "7471", &hints, &info));
	return info;
}

CASE(addrinfo_keeps_only_the_passive_flag, ALONE)
{
	const int others = RAI_NUMERICHOST | RAI_NOROUTE | RAI_FAMILY;
	struct rdma_addrinfo *info;

	CHECK_EQ(look_up((struct rdma_addrinfo){.ai_flags = others})->ai_flags, 0);
	CHECK_EQ(look_up((struct rdma_addrinfo){.ai_flags = others | RAI_PASSIVE})->ai_flags, RAI_PASSIVE);
	/* With nothing to look up, the hints are only copied. */
	CHECK_OK(rdma_getaddrinfo(NULL, NULL, &(struct rdma_addrinfo){.ai_flags = others}, &info));
	CHECK_EQ(info->ai_flags, others);
}

CASE(endpoint_needs_addresses_of_the_right_length, ALONE)
{
	struct rdma_addrinfo *zeroed = look_up((struct rdma_addrinfo){.ai_src_addr = ZEROED, .ai_src_len = 16});
	struct rdma_addrinfo *passive = look_up((struct rdma_addrinfo){.ai_flags = RAI_PASSIVE});

	CHECK_FAILS(rdma_create_ep(&client, zeroed, NULL, NULL), -1, EINVAL);
	zeroed->ai_src_len = 0;
	CHECK_OK(rdma_create_ep(&client, zeroed, NULL, NULL));
	passive->ai_src_len = 8;
	CHECK_FAILS(rdma_create_ep(&listener, passive, NULL, NULL), -1, EINVAL);
}

CASE(srq_needs_its_type_and_leaves_the_pd_alone, ALONE)
{
	struct ibv_pd *shared_pd = (client = bound(RDMA_PS_TCP, HOST, 0))->pd;

	CHECK_FAILS(rdma_create_srq_ex(client, &(struct ibv_srq_init_attr_ex){.attr = {4, 1, 0}}), -1, EINVAL);
	CHECK_OK(rdma_create_srq(client, MUST(ibv_alloc_pd(client->verbs)), &(struct ibv_srq_init_attr){.attr = {4, 1, 0}}));
	CHECK(client->pd == shared_pd && client->srq->pd != shared_pd);
}

CASE(group_is_left_by_the_address_that_joined_it, ALONE)
{
	client = bound(RDMA_PS_UDP, HOST, 0);
	CHECK_OK(rdma_join_multicast(client, ip("239.77.0.1", 0), NULL));
	EVENT(client, MULTICAST_JOIN);
	CHECK_FAILS(rdma_leave_multicast(client, ip("239.77.0.1", SERVICE)), -1, EADDRNOTAVAIL);
	CHECK_OK(rdma_leave_multicast(client, ip("239.77.0.1", 0)));
	CHECK_FAILS(rdma_join_multicast(routed(RDMA_PS_UDP, ip(HOST, SERVICE)), ip("239.77.0.1", 0), NULL), -1, EINVAL);
}
