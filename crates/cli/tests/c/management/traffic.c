/* Verbs traffic and events, while MADs change the subnet. A is on soft0 and B on soft1. */
#include <string.h>

#include "mad.h"
#include "said.h"

#define TWO_HOSTS "local+two_devices asleep+two_devices"

enum { B_ON_SWITCH = 2, POLLING = 2, DISABLED = 3, NO_PORT = 0xff, GROUP_LID = 0xc001 };
enum { XMIT_DATA = 1, RCV_DATA, XMIT_PACKETS, RCV_PACKETS, MULTICAST_XMIT_PACKETS = 7 };

static void connect_two(struct options options)
{
	struct options other = options;

	other.device = 1;
	pair_open(options, other);
	pair_connect();
}

static void set_physical_state(int state)
{
	uint8_t info[UMAD_LEN_SMP_DATA] = {[33] = state << 4};

	smp(1, UMAD_METHOD_SET, UMAD_SM_ATTR_PORT_INFO, B_ON_SWITCH, info);
}

static void set_route(int lid, int port)
{
	uint8_t block[UMAD_LEN_SMP_DATA] = {0};

	smp(1, UMAD_METHOD_GET, UMAD_SM_ATTR_LINEAR_FT, 0, block);
	block[lid] = port;
	smp(1, UMAD_METHOD_SET, UMAD_SM_ATTR_LINEAR_FT, 0, block);
}

/* Of the switch's port to B, which these MADs do not pass. */
static uint64_t counter(int which)
{
	struct mad mad;

	address(&mad, a->port.sm_lid, UMAD_CLASS_PERF_MGMT, UMAD_METHOD_GET, 0x1d, 0);
	mad.smp.data[1] = B_ON_SWITCH;
	ask(&mad);
	return be64toh(((uint64_t *)mad.smp.data)[which]);
}

CASE(a_dead_link_ends_a_connection_that_runs_out_of_retries, TWO_HOSTS)
{
	connect_two(OPTIONS(.impatient = true));
	AT(A) {
		set_physical_state(DISABLED);
		fill(a->buffer, 100, 1);
		PERFORM(a, RETRY_EXC_ERR, WRITE, 100);
	}
	AT(B) {
		CHECK(readable(b->context->async_fd, FOREVER));
		CHECK_EQ(EXPECT_EVENT(b, PORT_ERR).element.port_num, PORT);
		CHECK_OK(ibv_query_port(b->context, PORT, &b->port));
		CHECK_EQ(b->port.state, IBV_PORT_DOWN);
		CHECK_UNTOUCHED(b);
	}
	AT(A) set_physical_state(POLLING);
	AT(B) EXPECT_EVENT(b, PORT_ACTIVE);
	pair_reconnect();
	check_traffic();
}

CASE(a_write_waits_for_the_way_back_to_be_mended, TWO_HOSTS)
{
	connect_two(OPTIONS());
	AT(A) {
		set_route(a->lid, NO_PORT);
		POST(a, WRITE, 100, .id = 7);
		EXPECT_NOTHING(a);
		set_route(a->lid, 1);
		EXPECT(a, 7, SUCCESS);
	}
}

CASE(a_datagram_without_a_route_is_lost, TWO_HOSTS)
{
	connect_two(OPTIONS(.type = IBV_QPT_UD));
	AT(B) RECEIVE(b, 1, 0, KIB);
	AT(A) {
		set_route(b->lid, NO_PORT);
		PERFORM(a, SUCCESS, SEND, 10);
		set_route(b->lid, B_ON_SWITCH);
		PERFORM(a, SUCCESS, SEND, 20);
	}
	AT(B) CHECK_EQ(EXPECT(b, 1, SUCCESS).byte_len, GRH_SIZE + 20);
}

static void set_group_ports(int mask)
{
	uint8_t block[UMAD_LEN_SMP_DATA] = {[2 * (GROUP_LID - 0xc000) + 1] = mask};

	smp(1, UMAD_METHOD_SET, UMAD_SM_ATTR_MCAST_FT, 0, block);
}

CASE(a_multicast_follows_its_table_if_there_is_one, TWO_HOSTS)
{
	const union ibv_gid group = {.raw = {0xff, 0x12, [15] = 1}};
	const int masks[] = {1 << 1, 1 << B_ON_SWITCH, 1 << 1, 0};

	connect_two(OPTIONS(.type = IBV_QPT_UD));
	AT(B) {
		CHECK_OK(ibv_attach_mcast(b->qp, &group, GROUP_LID));
		RECEIVE(b, 1, 0, KIB);
		RECEIVE(b, 2, 0, KIB);
	}
	AT(A) {
		struct ibv_ah_attr attr = {.grh.dgid = group, .dlid = GROUP_LID, .is_global = 1, .port_num = PORT};
		struct ibv_ah *ah = MUST(ibv_create_ah(a->pd, &attr));
		struct request request;

		for (int at = 0; at < 4; at++) {
			set_group_ports(masks[at]);
			PREPARE(&request, a, SEND, 10 + at, .id = 7);
			request.wr.wr.ud.ah = ah;
			request.wr.wr.ud.remote_qpn = 0xffffff;
			CHECK_OK(submit(a, &request));
			EXPECT(a, 7, SUCCESS);
		}
		CHECK_OK(ibv_destroy_ah(ah));
		WAIT_UNTIL(counter(MULTICAST_XMIT_PACKETS) == 2);
	}
	AT(B) {
		CHECK_EQ(EXPECT(b, 1, SUCCESS).byte_len, GRH_SIZE + 11);
		CHECK_EQ(EXPECT(b, 2, SUCCESS).byte_len, GRH_SIZE + 13);
		CHECK_OK(ibv_detach_mcast(b->qp, &group, GROUP_LID));
	}
}

CASE(a_new_lid_is_told_and_routed, TWO_HOSTS)
{
	connect_two(OPTIONS(.type = IBV_QPT_UD));
	AT(B) RECEIVE(b, 1, 0, KIB);
	AT(A) {
		uint8_t info[UMAD_LEN_SMP_DATA] = {0};
		smp(0, UMAD_METHOD_GET, UMAD_SM_ATTR_PORT_INFO, 0, info);
		info[17] = 200;
		info[32] = info[33] = 0;
		smp(0, UMAD_METHOD_SET, UMAD_SM_ATTR_PORT_INFO, 0, info);
		EXPECT_EVENT(a, LID_CHANGE);
		CHECK_OK(ibv_query_port(a->context, PORT, &a->port));
		CHECK_EQ(a->port.lid, 200);
		PERFORM(a, SUCCESS, SEND, 20);
		CHECK_THAT(counter(RCV_DATA), ==, 0);
	}
	AT(B) CHECK_EQ(EXPECT(b, 1, SUCCESS).slid, 200);
}

CASE(another_partition_cuts_a_connection, TWO_HOSTS)
{
	connect_two(OPTIONS(.impatient = true));
	AT(A) {
		uint8_t keys[UMAD_LEN_SMP_DATA] = {0x80, 0x05};
		smp(0, UMAD_METHOD_SET, UMAD_SM_ATTR_PKEY_TABLE, 0, keys);
		EXPECT_EVENT(a, PKEY_CHANGE);
		listen_in();
		PERFORM(a, RETRY_EXC_ERR, WRITE, 100);
		SAID("*IBV_WC_RETRY_EXC_ERR: *P_Key 0x8005*");
	}
	AT(B) {
		CHECK_OK(ibv_query_port(b->context, PORT, &b->port));
		CHECK_THAT(b->port.bad_pkey_cntr, >, 0);
	}
}

CASE(ports_count_what_passes_in_each_direction, TWO_HOSTS)
{
	connect_two(OPTIONS());
	AT(A) {
		PERFORM(a, SUCCESS, WRITE, 16 * KIB);
		WAIT_UNTIL(counter(RCV_PACKETS) > 0);
		uint64_t words = counter(XMIT_DATA), packets = counter(XMIT_PACKETS);
		/* Each packet has 24 bytes of headers. */
		CHECK_EQ(4 * words, 16 * KIB + 24 * packets);
		CHECK_THAT(4 * counter(RCV_DATA), <, 100);

		PERFORM(a, SUCCESS, READ, 32 * KIB);
		WAIT_UNTIL(4 * counter(RCV_DATA) > 32 * KIB);
		CHECK_THAT(4 * (counter(XMIT_DATA) - words), <, 100);
		CHECK_EQ(counter(MULTICAST_XMIT_PACKETS), 0);
	}
}
