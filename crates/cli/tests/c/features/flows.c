/* Which QP a flow brings a frame to. */
#include <arpa/inet.h>
#include <string.h>

#include "frames.h"

enum { RECEIVERS = 5 };

static struct ibv_qp *receivers[RECEIVERS];

static void open_receivers(void)
{
	raw_connect(OPTIONS());
	AT(B) {
		for (int i = 0; i < RECEIVERS; i++)
			receivers[i] = add_receiver(b, i * FRAME_ROOM);
	}
}

/* `expected` has a bit for each receiver that gets the frame. */
static void steers(const char *where, struct frame frame, unsigned expected)
{
	AT(A) send_frame(a, frame);
	AT(B) {
		while (expected) {
			struct ibv_wc wc = next_completion(where, b);
			unsigned receiver = wc.wr_id / FRAME_ROOM;

			if (wc.status || !(expected >> receiver & 1) || wc.qp_num != receivers[receiver]->qp_num)
				fail(where, "receiver %u got it, with status %d", receiver, wc.status);
			check_frame(where, b->buffer + wc.wr_id, frame);
			expected &= ~(1u << receiver);
		}
		expect_nothing(where, b);
	}
}
#define STEERS(expected, ...) steers(HERE, FRAME(__VA_ARGS__), expected)
#define TO(receiver) (1u << receiver)

CASE(each_spec_matches_its_header, RAW("local") RAW("asleep"))
{
	open_receivers();
	AT(B) {
		struct ibv_flow_spec ipv6 = {.ipv6 = {IBV_FLOW_SPEC_IPV6, .val.dst_ip = {0xfd, 1}, .mask.dst_ip = {0xff, 0xff},
						      .val.traffic_class = 0x2c, .mask.traffic_class = 0xff}};

		FLOW(receivers[0], ATTR(), {.eth = {IBV_FLOW_SPEC_ETH, .val.vlan_tag = htons(7), .mask.vlan_tag = htons(0xfff)}});
		FLOW(receivers[1], ATTR(), {.ipv4 = {IBV_FLOW_SPEC_IPV4, .val.dst_ip = inet_addr("10.1.2.3"),
						     .mask.dst_ip = inet_addr("255.255.0.0")}});
		FLOW(receivers[2], ATTR(), {.ipv4_ext = {IBV_FLOW_SPEC_IPV4_EXT, .val.tos = 0x2c, .mask.tos = 0xfc}});
		FLOW(receivers[3], ATTR(), ipv6, TO_PORT(UDP, TARGET_PORT));
		FLOW(receivers[4], ATTR(), TO_PORT(TCP, 80), TO_MAC(2));
	}
	STEERS(0);
	STEERS(TO(0), .vlan = 0x2007);
	STEERS(0, .vlan = 8);
	STEERS(TO(1), .to = "10.1.9.9", .vlan = 8);
	STEERS(0, .to = "10.2.2.3");
	STEERS(0, .from = "::1", .to = "a01:203::", .tos = 0x2c);
	STEERS(TO(2), .tos = 0x2d);
	STEERS(TO(3), .from = "::1", .to = "fd01::5", .tos = 0x2c);
	STEERS(0, .from = "::1", .to = "fd01::5", .tos = 0x2c, .port = 80);
	STEERS(TO(4), .protocol = IPPROTO_TCP, .port = 80);
	STEERS(0, .protocol = IPPROTO_TCP, .port = 80, .mac = 4);
}

CASE(rules_apply_in_their_order, RAW("local") RAW("stopped"))
{
	struct ibv_flow *first = NULL;

	open_receivers();
	AT(B) {
		FLOW(receivers[0], ATTR(.priority = 2), TO_MAC(2));
		first = FLOW(receivers[1], ATTR(.priority = 1), TO_PORT(UDP, 80));
		FLOW(receivers[2], ATTR(.flags = IBV_FLOW_ATTR_FLAGS_DONT_TRAP), TO_PORT(UDP, 81));
		FLOW(receivers[2], ATTR(.priority = 1), TO_PORT(UDP, 82), {.drop = {IBV_FLOW_SPEC_ACTION_DROP}});
		FLOW(receivers[3], ATTR(.type = IBV_FLOW_ATTR_MC_DEFAULT));
	}
	STEERS(TO(1), .port = 80);
	STEERS(TO(0) | TO(2), .port = 81);
	STEERS(0, .port = 82);
	STEERS(TO(3), .mac = 1);
	STEERS(0, .mac = 4);
	AT(B) {
		CHECK_OK(ibv_destroy_flow(first));
		FLOW(receivers[1], ATTR(.type = IBV_FLOW_ATTR_ALL_DEFAULT));
		FLOW(receivers[4], ATTR(.type = IBV_FLOW_ATTR_SNIFFER));
	}
	STEERS(TO(0) | TO(4), .port = 80);
	STEERS(TO(4), .port = 82);
	STEERS(TO(1) | TO(4), .mac = 4);
	STEERS(TO(1) | TO(3) | TO(4), .mac = 1);
}

CASE(each_port_has_its_own_priorities, RAW("local+two_devices"))
{
	struct end far = {0};

	raw_connect(OPTIONS());
	end_open(&far, OPTIONS(.type = IBV_QPT_RAW_PACKET, .device = 1));
	raw_raise(far.qp);
	FLOW(b->qp, ATTR(), TO_MAC(2));
	FLOW(far.qp, ATTR(.priority = 3), TO_MAC(2));
	RECEIVE(b, 1, 0, KIB);
	RECEIVE(&far, 2, 0, KIB);
	send_frame(a, FRAME());
	EXPECT(b, 1, SUCCESS);
	EXPECT(&far, 2, SUCCESS);
	check_frame(HERE, far.buffer, FRAME());
}

CASE(a_completion_has_the_tag_of_its_flow, RAW("local") RAW("stopped"))
{
	struct end tagged;

	raw_connect(OPTIONS());
	AT(B) {
		tagged = *b;
		tagged.cq_ex = MUST(ibv_create_cq_ex(
			b->context, &(struct ibv_cq_init_attr_ex){.cqe = 8, .wc_flags = IBV_WC_EX_WITH_FLOW_TAG}));
		tagged.cq = ibv_cq_ex_to_cq(tagged.cq_ex);
		struct ibv_qp *qp = add_receiver(&tagged, 0);

		FLOW(qp, ATTR(), TO_MAC(2), {.flow_tag = {IBV_FLOW_SPEC_ACTION_TAG, .tag_id = 0xabcdef}});
		FLOW(qp, ATTR(), TO_MAC(4));
	}
	for (int mac = 2; mac <= 4; mac += 2) {
		AT(A) send_frame(a, FRAME(.mac = mac));
		AT(B) {
			WAIT_UNTIL(!ibv_start_poll(tagged.cq_ex, &(struct ibv_poll_cq_attr){0}));
			CHECK_EQ(ibv_wc_read_flow_tag(tagged.cq_ex), mac == 2 ? 0xabcdef : 0);
			ibv_end_poll(tagged.cq_ex);
		}
	}
}

CASE(flows_end_with_their_process, RAW("asleep"))
{
	struct end survivor = {0};
	struct ibv_wc wc;

	raw_connect(OPTIONS());
	AT(B) FLOW(b->qp, ATTR(), TO_MAC(2), {.drop = {IBV_FLOW_SPEC_ACTION_DROP}});
	AT(A) {
		end_open(&survivor, OPTIONS(.type = IBV_QPT_RAW_PACKET));
		FLOW(add_receiver(&survivor, 0), ATTR(.priority = 1), TO_MAC(2));
		send_frame(a, FRAME());
		EXPECT_NOTHING(&survivor);
		peer_kill();
		WAIT_UNTIL((send_frame(a, FRAME(.seed = 1)), ibv_poll_cq(survivor.cq, 1, &wc)));
		check_frame(HERE, survivor.buffer, FRAME(.seed = 1));
	}
}

CASE(flows_end_with_their_context, RAW_ALONE)
{
	struct end closed = {0};

	open_receivers();
	end_open(&closed, OPTIONS(.type = IBV_QPT_RAW_PACKET));
	FLOW(closed.qp, ATTR(), TO_MAC(2));
	FLOW(receivers[0], ATTR(.priority = 1), TO_MAC(2));
	STEERS(0);
	CHECK_OK(ibv_close_device(closed.context));
	STEERS(TO(0));
}

#define REFUSED(error, ...) CHECK_FAILS(TRY_FLOW(__VA_ARGS__), NULL, error)

CASE(rules_are_checked, RAW_ALONE)
{
	listen_in();
	pair_open(OPTIONS(.type = IBV_QPT_RAW_PACKET), OPTIONS());
	REFUSED(EINVAL, b->qp, ATTR());
	REFUSED(EINVAL, a->qp, (struct ibv_flow_attr){.port = 9});
	REFUSED(EINVAL, a->qp, ATTR(.type = 4));
	REFUSED(EINVAL, a->qp, ATTR(.flags = 1));
	REFUSED(EINVAL, a->qp, ATTR(.type = IBV_FLOW_ATTR_ALL_DEFAULT, .flags = IBV_FLOW_ATTR_FLAGS_DONT_TRAP));
	REFUSED(ENOMEM, a->qp, ATTR(.priority = 16));
	SAID("*ibv_create_flow failed with ENOMEM: priority is 16, but the adapter's last is 15");
	REFUSED(EINVAL, a->qp, ATTR(), {.hdr = {IBV_FLOW_SPEC_ETH, 8}});
	REFUSED(EINVAL, a->qp, ATTR(), {.hdr.type = 0x77});
	REFUSED(EINVAL, a->qp, ATTR(), TO_PORT(TCP, 1), TO_PORT(UDP, 1));
	SAID("*ibv_create_flow failed with EINVAL: the specs contradict each other*");
	REFUSED(EINVAL, a->qp, ATTR(), {.flow_tag = {IBV_FLOW_SPEC_ACTION_TAG, .tag_id = 1 << 24}});
	REFUSED(EOPNOTSUPP, a->qp, ATTR(.flags = IBV_FLOW_ATTR_FLAGS_EGRESS));
	REFUSED(EOPNOTSUPP, a->qp, ATTR(), {.hdr.type = IBV_FLOW_SPEC_GRE});
	REFUSED(EOPNOTSUPP, a->qp, ATTR(), {.ipv4_ext = {IBV_FLOW_SPEC_IPV4_EXT, .mask.ttl = 0xff}});

	struct ibv_flow *flow = FLOW(a->qp, ATTR(.priority = 15));

	CHECK_EQ(ibv_destroy_qp(a->qp), EBUSY);
	CHECK_OK(ibv_destroy_flow(flow));
	pair_close();
}

CASE(mlx4_steers_by_less, "local+mlx4+ethernet")
{
	open_receivers();
	REFUSED(EINVAL, b->qp, ATTR(), {.ipv6 = {IBV_FLOW_SPEC_IPV6}});
	REFUSED(EINVAL, b->qp, ATTR(), {.drop = {IBV_FLOW_SPEC_ACTION_DROP}});
	REFUSED(EOPNOTSUPP, b->qp, ATTR(), {.ipv4_ext = {IBV_FLOW_SPEC_IPV4_EXT, .mask.tos = 0xff}});
	REFUSED(EINVAL, b->qp, ATTR(.priority = 4096));
	/* perftest gives addresses in this spec, which libibverbs turns into the plain one. */
	FLOW(receivers[0], ATTR(.priority = 4095), TO_MAC(2),
	     {.ipv4_ext = {IBV_FLOW_SPEC_IPV4_EXT, .val.dst_ip = inet_addr("10.0.0.1"), .mask.dst_ip = ~0u}});
	STEERS(TO(0), .to = "10.0.0.1");
	STEERS(0, .to = "10.0.0.2");
}
