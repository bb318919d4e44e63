/* Ports, address families and adapters. */
#include <infiniband/ib.h>

#include "ids.h"

static uint16_t source_port(struct rdma_cm_id *id) { return ntohs(rdma_get_src_port(id)); }

static struct rdma_cm_id *with_option(int name, int value)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);

	CHECK_OK(rdma_set_option(id, RDMA_OPTION_ID, name, &value, sizeof value));
	return id;
}

CASE(port_is_taken_until_its_id_is_destroyed, EVERYWHERE)
{
	AT(B) listener = bound(RDMA_PS_TCP, LOOPBACK, SERVICE);
	AT(A) {
		client = new_id(RDMA_PS_TCP);
		CHECK_FAILS(rdma_bind_addr(client, ip(LOOPBACK, SERVICE)), -1, EADDRINUSE);
		CHECK_FAILS(rdma_bind_addr(client, ip("0.0.0.0", SERVICE)), -1, EADDRNOTAVAIL);
		bound(RDMA_PS_UDP, LOOPBACK, SERVICE);
		bound(RDMA_PS_IB, LOOPBACK, SERVICE);
		bound(RDMA_PS_IPOIB, LOOPBACK, SERVICE);
	}
	AT(B) CHECK_OK(rdma_destroy_id(listener));
	AT(A) CHECK_OK(rdma_bind_addr(client, ip("0.0.0.0", SERVICE)));
}

CASE(reused_address_is_shared_until_one_listens, "local asleep")
{
	AT(B) CHECK_OK(rdma_bind_addr(listener = with_option(RDMA_OPTION_ID_REUSEADDR, 1), ip(LOOPBACK, SERVICE)));
	AT(A) {
		CHECK_OK(rdma_bind_addr(client = with_option(RDMA_OPTION_ID_REUSEADDR, 1), ip(LOOPBACK, SERVICE)));
		CHECK_FAILS(rdma_listen(client, 0), -1, EADDRINUSE);
		CHECK_OK(rdma_destroy_id(client));
	}
	AT(B) CHECK_OK(rdma_listen(listener, 0));
	AT(A) CHECK_FAILS(rdma_bind_addr(with_option(RDMA_OPTION_ID_REUSEADDR, 1), ip(LOOPBACK, SERVICE)), -1, EADDRINUSE);
}

CASE(wildcard_has_a_port_and_no_device, LINKS("local"))
{
	struct rdma_cm_id *any = bound(RDMA_PS_TCP, "0.0.0.0", 0), *one = bound(RDMA_PS_TCP, LOOPBACK, 0);
	struct rdma_cm_id *unbound = new_id(RDMA_PS_TCP);
	struct ibv_context **devices = MUST(rdma_get_devices(NULL));
	union ibv_gid gid;

	CHECK(!any->verbs && !any->pd);
	CHECK(one->verbs == devices[0] && !devices[1] && one->pd->context == one->verbs);
	CHECK_EQ(one->port_num, PORT);
	CHECK_OK(ibv_query_gid(one->verbs, PORT, 0, &gid));
	CHECK_OK(memcmp(&gid, &one->route.addr.addr.ibaddr.sgid, sizeof gid));
	CHECK_THAT(source_port(any), >=, 32768);
	CHECK_THAT(source_port(any), !=, source_port(one));
	CHECK_EQ(source_port(unbound), 0);
	CHECK_OK(rdma_listen(unbound, 0));
	CHECK_THAT(source_port(unbound), >=, 32768);
	rdma_free_devices(devices);
}

static void check_both_ends(const char *host, const char *target, const char *seen_as)
{
	request(RDMA_PS_TCP, host, target);
	accept_request();
	CHECK_ADDRESS(rdma_get_peer_addr(client), target, SERVICE);
	CHECK_ADDRESS(rdma_get_local_addr(server), seen_as, SERVICE);
	CHECK_ADDRESS(rdma_get_peer_addr(server), seen_as, source_port(client));
	CHECK_EQ(ntohs(rdma_get_dst_port(client)), SERVICE);
	CHECK(client->route.num_paths == 1 && server->route.num_paths == 1);
	CHECK_OK(memcmp(&client->route.path_rec->dgid, &server->route.path_rec->sgid, sizeof(union ibv_gid)));
	check_traffic();
	CHECK_OK(rdma_destroy_id(listener));
}

CASE(both_ip_versions_connect, LINKS("local"))
{
	check_both_ends("0.0.0.0", LOOPBACK, LOOPBACK);
	check_both_ends("127.0.0.9", "127.0.0.9", "127.0.0.9");
	check_both_ends("::1", "::1", "::1");
	check_both_ends("::", "::1", "::1");
	check_both_ends("::", LOOPBACK, LOOPBACK);
}

CASE(ipv6_only_wildcard_leaves_ipv4_alone, ALONE)
{
	CHECK_OK(rdma_bind_addr(server = with_option(RDMA_OPTION_ID_AFONLY, 1), ip("::", SERVICE)));
	CHECK_OK(rdma_listen(server, 0));
	CHECK_OK(rdma_connect(client = routed(RDMA_PS_TCP, ip(LOOPBACK, SERVICE)), PARAM()));
	CHECK_EQ(EVENT(client, REJECTED).status, CONSUMER_REJECT);
	request(RDMA_PS_TCP, "0.0.0.0", LOOPBACK);
}

CASE(ib_port_space_connects, EVERYWHERE)
{
	request(RDMA_PS_IB, LOOPBACK, LOOPBACK);
	accept_request();
	check_traffic();
}

CASE(gid_connects_by_a_given_path, ALONE)
{
	struct ibv_path_data path = {IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL,
				     .path.mtu = IBV_MTU_1024};
	struct sockaddr_ib address = {AF_IB, .sib_pkey = 0xffff, .sib_sid = htobe64(RDMA_IB_PS_IB | SERVICE),
				      .sib_sid_mask = ~0ull};

	prepare_ends();
	CHECK_OK(ibv_query_gid(open_device(0), PORT, 0, (void *)&address.sib_addr));
	CHECK_OK(rdma_bind_addr(listener = new_id(RDMA_PS_IB), (void *)&address));
	CHECK_OK(rdma_listen(listener, 0));
	CHECK_EQ(source_port(listener), SERVICE);
	CHECK_OK(rdma_resolve_addr(client = new_id(RDMA_PS_IB), NULL, (void *)&address, TIMEOUT_MS));
	EVENT(client, ADDR_RESOLVED);
	CHECK_OK(rdma_set_option(client, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &path, sizeof path));
	EVENT(client, ROUTE_RESOLVED);
	equip(a, client);
	CHECK_OK(rdma_connect(client, PARAM(SAYING("no IP header"))));

	struct event event = EVENT(listener, CONNECT_REQUEST);

	server = event.id;
	CHECK_EQ(event.conn.private_data_len, 92);
	CHECK_OK(strcmp((char *)event.data, "no IP header"));
	CHECK_EQ(rdma_get_peer_addr(server)->sa_family, AF_IB);
	CHECK_EQ(server->route.path_rec->mtu, IBV_MTU_1024);
	accept_request();
	check_traffic();
}

#define CHECK_DEVICE(id, device_name) CHECK_OK(strcmp((id)->verbs->device->name, device_name))
#define TWO_DEVICES "asleep+two_devices asleep+two_devices+ethernet"

CASE(shared_address_finds_a_listener_on_another_adapter, TWO_DEVICES)
{
	request(RDMA_PS_TCP, "127.86.0.2", LOOPBACK);
	accept_request();
	AT(A) CHECK_DEVICE(client, "soft0");
	AT(B) CHECK_DEVICE(server, "soft1");
	check_traffic();
}

CASE(own_address_names_its_adapter, TWO_DEVICES)
{
	request(RDMA_PS_TCP, "0.0.0.0", "127.86.0.2");
	accept_request();
	AT(B) CHECK_DEVICE(server, "soft1");
	check_traffic();
}
