/* The hfi1 adapter's verbs, and how they follow the tables that Omni-Path's SMPs set. */
#include <stdio.h>
#include <string.h>

#include "mad.h"

#define ON_HFI1 "local+hfi1"

enum { OPA_VERSION = 0x80, OPA_MAD_SIZE = 2048, OPA_DR_DATA = 176, MTU_8192 = 6, MTU_10240 = 7 };
enum { SL_TO_SC = 0x17, SC_TO_SL = 0x82, MAP_SIZE = 32, PORT_INFO_SIZE = 248, LANE_MTUS = 128 };
enum { ONE = 1 << 24, FULL_MANAGEMENT_INDEX = 2 };

static void address_smp(struct mad *mad, int hops, int method, int attribute, uint32_t modifier)
{
	address(mad, PERMISSIVE_LID, DIRECTED, method, attribute, modifier);
	mad->header.base_version = mad->header.class_version = OPA_VERSION;
	mad->smp.hop_cnt = hops;
	/* Two permissive LIDs of 32 bits, and then the path. */
	memset(mad->bytes + 32, 0xff, 8);
	mad->bytes[41] = PORT;
	CHECK_OK(umad_set_pkey(mad, FULL_MANAGEMENT_INDEX));
}

/* To hfi1_0 itself, or with one hop to the switch. `data` gets the answer, which has `size` bytes. */
static void opa_smp(int hops, int method, int attribute, uint32_t modifier, uint8_t *data, int size)
{
	struct agent agent = open_agent("hfi1_0", DIRECTED, 0, 0);
	int sent = method == UMAD_METHOD_SET ? size : 0;
	struct mad mad;

	address_smp(&mad, hops, method, attribute, modifier);
	memcpy(mad.bytes + OPA_DR_DATA, data, sent);
	CHECK_OK(umad_send(agent.port, agent.id, &mad, OPA_DR_DATA + sent, FOREVER, 0));
	CHECK_EQ(take(agent, &mad), OPA_DR_DATA + size);
	CHECK_EQ(be16toh(mad.smp.status), UMAD_SMP_DIRECTION);
	memcpy(data, mad.bytes + OPA_DR_DATA, size);
	CHECK_OK(umad_close_port(agent.port));
}

static void set_byte(int attribute, uint32_t modifier, int size, int at, int value)
{
	uint8_t data[PORT_INFO_SIZE];

	opa_smp(0, UMAD_METHOD_GET, attribute, modifier, data, size);
	data[at] = value;
	opa_smp(0, UMAD_METHOD_SET, attribute, modifier, data, size);
}

static int number_in(const char *name)
{
	char path[128];
	int number;

	snprintf(path, sizeof path, "/sys/class/infiniband/hfi1_0/%s", name);
	FILE *file = MUST(fopen(path, "r"));

	CHECK_EQ(fscanf(file, "%i", &number), 1);
	CHECK_OK(fclose(file));
	return number;
}

/* Takes the end's QP from RESET to RTS, unless the step to RTR is refused. */
static int connect_with(struct end *end, int mtu, int sl)
{
	struct transition step = end_transition(end, IBV_QPS_RTR);

	end_raise(end, IBV_QPS_INIT);
	step.attr.path_mtu = mtu;
	step.attr.ah_attr.sl = sl;
	int error = ibv_modify_qp(end->qp, &step.attr, step.mask);

	end_move(end, error ? IBV_QPS_RESET : IBV_QPS_RTS);
	return error;
}

static int mtu_of(const struct end *end)
{
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init;

	CHECK_OK(ibv_query_qp(end->qp, &attr, IBV_QP_PATH_MTU, &init));
	return attr.path_mtu;
}

static struct ibv_ah *handle_on(int sl)
{
	return ibv_create_ah(a->pd, &(struct ibv_ah_attr){.dlid = b->lid, .sl = sl, .port_num = PORT});
}

static void send_on(int sl)
{
	CHECK_OK(ibv_destroy_ah(a->ah));
	a->ah = MUST(handle_on(sl));
}

CASE(hfi1_shows_its_port_as_linux_does, ON_HFI1)
{
	const uint16_t keys[] = {0x8001, 0x7fff, 0xffff, 0};

	OPEN(.frugal = true);
	CHECK_EQ(a->port.link_layer, IBV_LINK_LAYER_INFINIBAND);
	CHECK_EQ(a->port.max_mtu, IBV_MTU_4096);
	CHECK_EQ(a->port.active_mtu, IBV_MTU_4096);
	CHECK_EQ(a->port.max_vl_num, 8);
	CHECK_EQ(a->port.pkey_tbl_len, 16);
	for (size_t i = 0; i < COUNT(keys); i++) {
		__be16 key;

		CHECK_OK(ibv_query_pkey(a->context, PORT, i, &key));
		CHECK_EQ(be16toh(key), keys[i]);
	}
	CHECK_EQ(number_in("nctxts"), 0);
	CHECK_EQ(number_in("ports/1/vl2mtu/0"), 10240);
	CHECK_EQ(number_in("ports/1/vl2mtu/15"), 2048);
	CHECK_EQ(number_in("ports/1/sc2vl/3"), 3);
	CHECK_EQ(number_in("ports/1/sl2sc/31"), 31);
	set_byte(SL_TO_SC, 0, MAP_SIZE, 31, 4);
	CHECK_EQ(number_in("ports/1/sl2sc/31"), 4);
}

CASE(a_qp_on_omni_path_has_an_mtu_of_up_to_8_kib, ON_HFI1)
{
	OPEN(.frugal = true);
	CHECK_EQ(connect_with(a, MTU_10240 + 1, 0), EINVAL);
	CHECK_OK(connect_with(a, MTU_10240, 0));
	CHECK_OK(connect_with(b, MTU_8192, 0));
	CHECK_EQ(mtu_of(a), MTU_8192);
	transfer(SEND, 20 * KIB);
	transfer(READ, 20 * KIB);

	/* Lane 0 keeps 10 KiB, and lane 1 gets 1 KiB. */
	set_byte(UMAD_SM_ATTR_PORT_INFO, ONE, PORT_INFO_SIZE, LANE_MTUS, MTU_10240 << 4 | IBV_MTU_1024);
	end_move(a, IBV_QPS_RESET);
	CHECK_OK(connect_with(a, MTU_8192, 1));
	CHECK_EQ(mtu_of(a), IBV_MTU_1024);
}

CASE(other_adapters_lack_the_mtus_of_omni_path, "local local+ipath")
{
	OPEN(.frugal = true);
	CHECK_EQ(connect_with(a, MTU_8192, 0), EINVAL);
	CHECK_OK(connect_with(a, IBV_MTU_4096, 0));
}

CASE(a_datagram_on_omni_path_has_up_to_8_kib, ON_HFI1)
{
	CONNECT(.type = IBV_QPT_UD, .frugal = true);
	transfer(SEND, 8 * KIB);
	CHECK_EQ(post(a, WORK(SEND, 8 * KIB + 1)), EINVAL);
	transfer(SEND, 8);
}

CASE(a_datagram_arrives_on_the_level_that_the_tables_give, ON_HFI1)
{
	CONNECT(.type = IBV_QPT_UD, .frugal = true);
	set_byte(SL_TO_SC, 0, MAP_SIZE, 3, 5);
	set_byte(SC_TO_SL, 0, MAP_SIZE, 5, 27);
	const int levels[][2] = {{0, 0}, {20, 20}, {3, 27}};

	for (size_t i = 0; i < COUNT(levels); i++) {
		send_on(levels[i][0]);
		RECEIVE(b, i, 0, KIB);
		PERFORM(a, SUCCESS, SEND, 8);
		CHECK_EQ(EXPECT(b, i, SUCCESS).sl, levels[i][1]);
	}
	send_on(15);
	CHECK_EQ(post(a, WORK(SEND, 8)), EINVAL);
	CHECK(!handle_on(32));
	CHECK_EQ(errno, EINVAL);
}

CASE(a_connection_needs_its_channel, ON_HFI1)
{
	OPEN(.frugal = true);
	set_byte(SL_TO_SC, 0, MAP_SIZE, 1, 15);
	CHECK_EQ(connect_with(a, IBV_MTU_4096, 1), EINVAL);
	CHECK_OK(connect_with(a, IBV_MTU_4096, 2));
	CHECK_OK(connect_with(b, IBV_MTU_4096, 0));
	transfer(WRITE, KIB);

	RECEIVE(a, 7, 0, KIB);
	set_byte(SL_TO_SC, 0, MAP_SIZE, 2, 3);
	EXPECT(a, 7, WR_FLUSH_ERR);
	CHECK_EQ(end_state(b), IBV_QPS_RTS);
}

CASE(an_omni_path_mad_has_up_to_2_kib, ON_HFI1)
{
	enum { BLOCKS = 29, FIRST = 100 };
	uint8_t table[BLOCKS * 64], back[sizeof table];
	struct agent agent = open_agent("hfi1_0", DIRECTED, 0, 0);
	struct mad mad;

	for (size_t i = 0; i < sizeof table; i++)
		table[i] = i % 61;
	opa_smp(1, UMAD_METHOD_SET, UMAD_SM_ATTR_LINEAR_FT, BLOCKS * ONE + FIRST, table, sizeof table);
	opa_smp(1, UMAD_METHOD_GET, UMAD_SM_ATTR_LINEAR_FT, BLOCKS * ONE + FIRST, back, sizeof back);
	for (size_t i = 0; i < sizeof back; i++)
		CHECK_EQ(back[i], i % 61);

	address_smp(&mad, 0, UMAD_METHOD_GET, UMAD_SM_ATTR_NODE_INFO, 0);
	CHECK_THAT(umad_send(agent.port, agent.id, &mad, OPA_MAD_SIZE + 8, FOREVER, 0), <, 0);
	CHECK_EQ(errno, EINVAL);
	CHECK_OK(umad_close_port(agent.port));
}
