/* Finding a UD service, and multicast groups. */
#include "ids.h"

static void find_service(enum rdma_port_space space)
{
	request(space, LOOPBACK, LOOPBACK);
	AT(B) {
		equip(b, server);
		RECEIVE(b, 0, 0, KIB);
		CHECK_OK(rdma_accept(server, PARAM(SAYING("here"))));
	}
	AT(A) {
		struct event event = EVENT(client, ESTABLISHED);

		CHECK_EQ(event.ud.private_data_len, 136);
		CHECK_OK(strcmp((char *)event.data, "here"));
		CHECK_EQ(event.ud.qkey == RDMA_UDP_QKEY, space == RDMA_PS_UDP);
		send_datagram(&event.ud);
	}
	AT(B) expect_datagram();
}

CASE(service_is_found, EVERYWHERE)
{
	find_service(RDMA_PS_UDP);
	find_service(RDMA_PS_IPOIB);
}

CASE(service_is_absent_or_refuses, LINKS("local"))
{
	CHECK_OK(rdma_connect(client = routed(RDMA_PS_UDP, ip(LOOPBACK, SERVICE)), PARAM()));
	CHECK_EQ(EVENT(client, UNREACHABLE).status, 1);
	request(RDMA_PS_UDP, LOOPBACK, LOOPBACK);
	CHECK_OK(rdma_reject(server, NULL, 0));
	CHECK_EQ(EVENT(client, UNREACHABLE).status, 2);
}

static void use_group(const char *host, const char *group)
{
	struct rdma_ud_param to;

	prepare_ends();
	AT(B) {
		equip(b, server = bound(RDMA_PS_UDP, host, 0));
		RECEIVE(b, 0, 0, KIB);
		RECEIVE(b, 1, 0, KIB);
		CHECK_OK(rdma_join_multicast(server, ip(group, 0), &server));
		CHECK(EVENT(server, MULTICAST_JOIN).ud.private_data == &server);
	}
	AT(A) {
		struct rdma_cm_join_mc_attr_ex attr = {RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS,
						       RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER, ip(group, 0)};

		equip(a, client = bound(RDMA_PS_UDP, host, 0));
		RECEIVE(a, 9, KIB, KIB);
		CHECK_OK(rdma_join_multicast_ex(client, &attr, NULL));
		to = EVENT(client, MULTICAST_JOIN).ud;
		CHECK_EQ(to.qp_num, 0xffffff);
		send_datagram(&to);
	}
	AT(B) {
		expect_datagram();
		CHECK_OK(rdma_leave_multicast(server, ip(group, 0)));
		CHECK_FAILS(rdma_leave_multicast(server, ip(group, 0)), -1, EADDRNOTAVAIL);
	}
	AT(A) {
		send_datagram(&to);
		EXPECT_NOTHING(a);
		CHECK_OK(rdma_leave_multicast(client, ip(group, 0)));
	}
	AT(B) EXPECT_NOTHING(b);
}

CASE(group_reaches_its_full_members, EVERYWHERE)
{
	use_group(LOOPBACK, "239.77.0.1");
	use_group("::1", "ff05::77");
}

CASE(between_hosts_only_an_ipv4_group_can_be_joined, WIRED)
{
	enum { ENOTSUPP = 524 };

	use_group(here(A) ? LOOPBACK : HOST, "239.77.0.1");
	AT(A) CHECK_FAILS(rdma_join_multicast(client, ip("ff05::77", 0), NULL), -1, ENOTSUPP);
}

CASE(only_a_bound_datagram_id_joins, ALONE)
{
	CHECK_FAILS(rdma_join_multicast(new_id(RDMA_PS_UDP), ip("239.77.0.1", 0), NULL), -1, EINVAL);
	CHECK_FAILS(rdma_join_multicast(bound(RDMA_PS_TCP, LOOPBACK, 0), ip("239.77.0.1", 0), NULL), -1, EINVAL);
}
