/* The GID table of a vendor's adapter on Ethernet. */
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>

#include "paths.h"

#define ROCE(peer) peer "+mlx5+ethernet"
#define PORT_DIR "/sys/class/infiniband/mlx5_0/ports/1/"

enum { LOCAL_V1, LOCAL_V2, IPV4_V1, IPV4_V2, MOVED_V1, MOVED_V2 };

static struct source by(uint8_t gid_index) { return (struct source){PORT, gid_index}; }

static void check_write(unsigned seed)
{
	AT(A) {
		fill(a->buffer, 8, seed);
		PERFORM(a, SUCCESS, WRITE, 8);
	}
	AT(B) CHECK_HOLDS(b, 0, 8, seed);
}

static void check_entry(struct ibv_context *context, int index, bool is_ipv4, bool is_v2)
{
	struct ibv_gid_entry entry;

	CHECK_OK(ibv_query_gid_ex(context, PORT, index, &entry, 0));
	CHECK_EQ(entry.gid_type, is_v2 ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1);
	CHECK_EQ(IN6_IS_ADDR_V4MAPPED((struct in6_addr *)&entry.gid), is_ipv4);
	CHECK_EQ(IN6_IS_ADDR_LINKLOCAL((struct in6_addr *)&entry.gid), !is_ipv4);
	CHECK_OK(strcmp(MUST(line_of(PORT_DIR "gid_attrs/types/%d", index)), is_v2 ? "RoCE v2" : "IB/RoCE v1"));
	CHECK_OK(strncmp(MUST(line_of(PORT_DIR "gids/%d", index)), is_ipv4 ? "0000:" : "fe80:", 5));
	MUST(line_of(PORT_DIR "gid_attrs/ndevs/%d", index));
}

static void check_empty(struct ibv_context *context, int index)
{
	struct ibv_gid_entry entry;

	CHECK_EQ(ibv_query_gid_ex(context, PORT, index, &entry, 0), ENODATA);
	CHECK(!line_of(PORT_DIR "gid_attrs/types/%d", index));
	CHECK_EQ(strspn(MUST(line_of(PORT_DIR "gids/%d", index)), "0:"), 39);
}

CASE(each_address_has_both_versions, ROCE("local"))
{
	struct ibv_context *context = open_device(0);
	struct ibv_gid_entry all[8];

	for (int index = LOCAL_V1; index <= IPV4_V2; index++)
		check_entry(context, index, index >= IPV4_V1, index % 2);
	check_empty(context, MOVED_V1);
	check_empty(context, 254);
	CHECK_EQ(ibv_query_gid_table(context, all, COUNT(all), 0), 4);
}

CASE(ends_with_one_index_connect, ROCE("local") " " ROCE("asleep") " " ROCE("stopped"))
{
	OPEN();
	for (int index = LOCAL_V1; index <= IPV4_V2; index++) {
		connect_by(by(index), by(index));
		check_write(index);
	}
}

CASE(mixed_versions_never_connect, ROCE("asleep") NATIVE)
{
	static const uint8_t pairs[][2] = {{IPV4_V1, IPV4_V2}, {IPV4_V2, IPV4_V1}, {LOCAL_V1, LOCAL_V2}};

	listen_in();
	OPEN(.impatient = true);
	for (size_t i = 0; i < COUNT(pairs); i++) {
		connect_by(by(pairs[i][0]), by(pairs[i][1]));
		AT(A) PERFORM(a, RETRY_EXC_ERR, WRITE, 8);
		AT(A) if (i == 0)
			SAID("*it is sent by RoCE v1, but * is connected by RoCE v2; *GID index 3 (127.*, RoCE v2)");
		AT(B) CHECK_UNTOUCHED(b);
	}
}

CASE(a_wrong_source_is_refused_with_the_right_one, ROCE("local"))
{
	listen_in();
	OPEN();
	end_choose(b, by(IPV4_V2));
	end_move(a, IBV_QPS_INIT);
	CHECK_EQ(end_step(a, by(LOCAL_V2), IBV_QPS_RTR), EINVAL);
	SAID("*GID index 1 (fe80:*, RoCE v2) cannot reach 127.*such as GID index 3 (127.*, RoCE v2)");
	CHECK_EQ(end_step(a, by(7), IBV_QPS_RTR), ENODATA);
	SAID("*GID index 7 is not in use; use GID index 3 (127.*, RoCE v2)");
	CHECK_OK(end_step(a, by(IPV4_V2), IBV_QPS_RTR));
}

CASE(only_a_routable_v2_gid_crosses_the_wire, "asleep+mlx5+wire" NATIVE)
{
	listen_in();
	OPEN(.impatient = true);
	for (int index = LOCAL_V1; index < IPV4_V2; index++) {
		connect_by(by(index), by(index));
		AT(A) PERFORM(a, RETRY_EXC_ERR, WRITE, 8);
		AT(A) if (index == LOCAL_V1)
			SAID("*sent from GID index 0 (fe80:*), but only a routable *; use GID index 3 (127.0.0.1, *");
	}
	AT(B) CHECK_UNTOUCHED(b);
	AT(A) a->options.impatient = false;
	connect_by(by(IPV4_V2), by(IPV4_V2));
	check_write(1);
}

CASE(an_adapter_without_roce_v2_says_that_it_cannot_cross, "asleep+mlx4+wire" NATIVE)
{
	listen_in();
	OPEN(.impatient = true);
	connect_by(by(1), by(1));
	AT(A) PERFORM(a, RETRY_EXC_ERR, WRITE, 8);
	AT(A) SAID("*only a routable RoCE v2 GID reaches another host; mlx4_0 has none");
}

CASE(an_address_without_a_gid_is_told_the_index, ROCE("local"))
{
	listen_in();
	OPEN();
	CHECK_FAILS(ibv_create_ah(a->pd, &(struct ibv_ah_attr){.port_num = PORT}), NULL, EINVAL);
	SAID("*needs a global route*, and use GID index 3 (127.*, RoCE v2)");
}

/* A UD QP has no GID entry of its own, and so receives both versions. */
CASE(a_reply_has_the_version_of_its_datagram, ROCE("local"))
{
	CONNECT(.type = IBV_QPT_UD);
	for (int index = LOCAL_V1; index <= IPV4_V2; index++) {
		struct ibv_ah_attr path = {.is_global = 1, .grh.sgid_index = index, .port_num = PORT}, back;

		CHECK_OK(ibv_query_gid(b->context, PORT, index, &path.grh.dgid));
		CHECK_OK(ibv_destroy_ah(a->ah));
		a->ah = MUST(ibv_create_ah(a->pd, &path));
		RECEIVE(b, 1, 0, KIB);
		PERFORM(a, SUCCESS, SEND, 8);
		struct ibv_wc wc = EXPECT(b, 1, SUCCESS);
		CHECK_OK(ibv_init_ah_from_wc(b->context, PORT, &wc, (struct ibv_grh *)b->buffer, &back));
		CHECK_EQ(back.grh.sgid_index, index);
	}
}

CASE(a_rule_moves_the_entries, ROCE("local"))
{
	OPEN();
	connect_by(by(IPV4_V2), by(IPV4_V2));
	CHECK_OK(softverbs("fault add gid-change,device=mlx5_0").status);
	CHECK_EQ(EXPECT_EVENT(a, GID_CHANGE).element.port_num, PORT);
	check_entry(a->context, LOCAL_V2, false, true);
	check_empty(a->context, IPV4_V2);
	check_entry(a->context, MOVED_V1, true, false);
	check_entry(a->context, MOVED_V2, true, true);
	/* A QP keeps the entry that it has, but no other can take that. */
	check_write(1);
	end_move(a, IBV_QPS_RESET);
	end_move(a, IBV_QPS_INIT);
	CHECK_EQ(end_step(a, by(IPV4_V2), IBV_QPS_RTR), ENODATA);
	connect_by(by(MOVED_V2), by(MOVED_V2));
	check_write(2);

	CHECK_OK(softverbs("fault clear").status);
	EXPECT_EVENT(a, GID_CHANGE);
	check_entry(a->context, IPV4_V2, true, true);
}

CASE(rdma_cm_finds_the_entry_wherever_it_is, ALONE NATIVE)
{
	static const char *const options[] = {"", "--fault gid-change"};

	for (size_t i = 0; i < COUNT(options); i++) {
		char words[256];

		snprintf(words, sizeof words, "run --isolate --adapter mlx5 --link ethernet %s -- sh -c '%s'", options[i], RPING);
		CHECK_OK(softverbs(words).status);
	}
}
