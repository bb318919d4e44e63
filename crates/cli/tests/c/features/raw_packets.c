/* Raw packet QPs: what becomes of a frame. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "frames.h"

static void connect_with_flow(struct options options)
{
	raw_connect(options);
	AT(B) FLOW(b->qp, ATTR(), TO_MAC(2));
}

CASE(a_frame_arrives_whole, RAW_PAIRED "asleep+mlx4+ethernet " RAW("asleep+chaos"))
{
	static const size_t lengths[] = {60, 72, 73, 1518};

	connect_with_flow(OPTIONS());
	for (unsigned i = 0; i < COUNT(lengths); i++) {
		struct frame frame = {.length = lengths[i], .seed = i};

		AT(B) RECEIVE(b, i, 0, 10 * KIB);
		AT(A) send_frame(a, frame);
		AT(B) {
			struct ibv_wc wc = EXPECT(b, i, SUCCESS);

			CHECK_EQ(wc.opcode, IBV_WC_RECV);
			CHECK_EQ(wc.byte_len, frame.length);
			CHECK_EQ(wc.qp_num, b->qpn);
			CHECK_EQ(wc.wc_flags, 0);
			check_frame(HERE, b->buffer, frame);
			CHECK_BLANK(b->buffer + frame.length, b->size - frame.length);
		}
	}
}

CASE(a_frame_takes_the_time_of_its_cables, RAW("local+slow"))
{
	connect_with_flow(OPTIONS());
	RECEIVE(b, 1, 0, 10 * KIB);
	double start = now();

	send_frame(a, FRAME(.length = 1500));
	EXPECT(b, 1, SUCCESS);
	CHECK_THAT((now() - start) * 1e6, >=, slow_us(2, 1500));
	check_frame(HERE, b->buffer, FRAME(.length = 1500));
}

CASE(a_short_frame_is_padded, RAW_ALONE)
{
	connect_with_flow(OPTIONS());
	RECEIVE(b, 1, 0, KIB);
	PERFORM(a, SUCCESS, SEND, build_frame(a->buffer, FRAME(.length = 44)), .flags = IBV_SEND_INLINE);
	CHECK_EQ(EXPECT(b, 1, SUCCESS).byte_len, 60);
	check_frame(HERE, b->buffer, FRAME(.length = 44));
	check_uniform(HERE, b->buffer + 44, 16, 0);
}

/* More than a link holds, to two QPs, so that a frame is interrupted between its copies. */
CASE(a_burst_keeps_its_order, RAW("asleep") RAW("polling") RAW("asleep+chaos"))
{
	enum { FRAMES = 1000, ROOM = 1500 };
	struct end second;

	raw_connect(OPTIONS(.depth = FRAMES, .size = 2 * FRAMES * ROOM));
	AT(B) {
		second = *b;
		end_create_qp(&second);
		raw_raise(second.qp);
		FLOW(b->qp, ATTR(), TO_MAC(2));
		FLOW(second.qp, ATTR(.type = IBV_FLOW_ATTR_SNIFFER));
		for (int i = 0; i < FRAMES; i++) {
			RECEIVE(b, i, i * ROOM, ROOM);
			RECEIVE(&second, FRAMES + i, (FRAMES + i) * ROOM, ROOM);
		}
	}
	AT(A) {
		for (int i = 0; i < FRAMES; i++)
			build_frame(a->buffer + i * ROOM, FRAME(.length = ROOM, .seed = i));
		for (int i = 0; i < FRAMES; i++)
			POST(a, SEND, ROOM, .offset = i * ROOM, .id = i, .unsignalled = i < FRAMES - 1);
		EXPECT(a, FRAMES - 1, SUCCESS);
	}
	AT(B) {
		for (int i = 0; i < 2 * FRAMES; i++)
			CHECK_EQ(NEXT_COMPLETION(b).status, IBV_WC_SUCCESS);
		for (int i = 0; i < 2 * FRAMES; i++)
			check_frame(HERE, b->buffer + i * ROOM, FRAME(.length = ROOM, .seed = i % FRAMES));
	}
}

static unsigned sum_words(const uint8_t *bytes, size_t length, unsigned sum)
{
	for (size_t i = 0; i < length; i++)
		sum += bytes[i] << (i % 2 ? 0 : 8);
	return sum % 0xffff;
}

CASE(the_adapter_fills_and_checks_checksums, RAW("local") RAW("stopped"))
{
	enum { LENGTH = 101, IP = 14, UDP = 34 };

	connect_with_flow(OPTIONS());
	AT(B) {
		RECEIVE(b, 1, 0, KIB);
		RECEIVE(b, 2, KIB, KIB);
	}
	AT(A) {
		PERFORM(a, SUCCESS, SEND, build_frame(a->buffer, FRAME(.length = LENGTH)), .flags = IBV_SEND_IP_CSUM);
		check_frame(HERE, a->buffer, FRAME(.length = LENGTH));
		send_frame(a, FRAME(.length = LENGTH));
	}
	AT(B) {
		CHECK_EQ(EXPECT(b, 1, SUCCESS).wc_flags, IBV_WC_IP_CSUM_OK);
		unsigned pseudo_header = sum_words(b->buffer + IP + 12, 8, IPPROTO_UDP + LENGTH - UDP);

		CHECK_EQ(sum_words(b->buffer + IP, 20, 0), 0);
		CHECK_EQ(sum_words(b->buffer + UDP, LENGTH - UDP, pseudo_header), 0);
		CHECK_EQ(EXPECT(b, 2, SUCCESS).wc_flags, 0);
	}
}

CASE(a_lost_frame_is_explained, RAW_ALONE)
{
	listen_in();
	raw_connect(OPTIONS());
	send_frame(a, FRAME(.vlan = 5));
	SAID("*a frame with dst_mac 02:00:00:00:00:01, VLAN 5, ether_type 0x0800, UDP from 66.9.149.187:2794 "
	     "to 161.142.100.80:1766 *was dropped: no QP on fabric * has a flow*");
	FLOW(b->qp, ATTR(), TO_MAC(4));
	send_frame(a, FRAME());
	SAID("*was dropped: no flow on the fabric matches it*");
	FLOW(a->qp, ATTR(), TO_MAC(2));
	RECEIVE(a, 1, KIB, KIB);
	send_frame(a, FRAME());
	SAID("*was dropped: only a flow of the sender's own context matches it, on " QPN "*", a->qpn);
	send_frame(a, FRAME(.mac = 4));
	EXPECT_NOTHING(b);
	SAID("*was dropped: " QPN " of * has no receive posted*", b->qpn);
	RECEIVE(b, 2, 0, b->size);
	send_frame(a, FRAME(.mac = 4, .length = 40 * KIB));
	SAID("*a frame of 40960 bytes *was dropped: the port's MTU allows*");
	send_frame(a, FRAME(.mac = 4, .length = 1519));
	EXPECT_NOTHING(a);
	EXPECT_NOTHING(b);
	SAID_LINES(5);
	char *status = softverbs("status --json").text;

	SHOWS(status, "*\"type\": \"RAW_PACKET\"*");
	SHOWS(status, "*\"dropped_messages\": 6*");
}

CASE(bad_requests_fail, RAW_ALONE)
{
	connect_with_flow(OPTIONS());
	RECEIVE(b, 1, 0, 99);
	send_frame(a, FRAME());
	EXPECT(b, 1, LOC_LEN_ERR);
	CHECK_UNTOUCHED(b);
	PERFORM(a, LOC_LEN_ERR, SEND, 13);
	PERFORM(a, WR_FLUSH_ERR, SEND, 100);
	end_move(a, IBV_QPS_RESET);

	struct ibv_qp_attr init = {.qp_state = IBV_QPS_INIT, .port_num = PORT};

	CHECK_EQ(ibv_modify_qp(a->qp, &init, IBV_QP_STATE | IBV_QP_PORT | IBV_QP_PKEY_INDEX), EINVAL);
	raw_raise(a->qp);
	PERFORM(a, LOC_PROT_ERR, SEND, 100, .offset = a->size - 99);
}

CASE(fault_rules_apply_to_frames, RAW("asleep"))
{
	connect_with_flow(OPTIONS());
	AT(B) RECEIVE(b, 1, 0, KIB);
	AT(A) {
		CHECK_OK(softverbs("fault add drop,transport=raw_packet,nth=1").status);
		send_frame(a, FRAME(.seed = 1));
		send_frame(a, FRAME(.seed = 2));
	}
	AT(B) {
		EXPECT(b, 1, SUCCESS);
		check_frame(HERE, b->buffer, FRAME(.seed = 2));
	}
}

CASE(a_capture_has_the_plain_frames, RAW_ALONE NATIVE)
{
	if (getenv("IS_CAPTURED")) {
		connect_with_flow(OPTIONS());
		RECEIVE(b, 1, 0, KIB);
		send_frame(a, FRAME(.port = 7001));
		send_frame(a, FRAME(.port = 7002, .mac = 4));
		return;
	}
	char line[KIB];

	CHECK_OK(setenv("IS_CAPTURED", "1", 1));
	CHECK_OK(softverbs("run --capture frames.pcapng -- $0 raw_packets::a_capture_has_the_plain_frames local").status);
	FILE *fields = MUST(popen("tshark -r frames.pcapng -T fields -E separator=, -e frame.len -e ip.src "
				  "-e udp.dstport -e frame.comment 2>/dev/null | tr '\\n' ';'", "r"));

	SHOWS(MUST(fgets(line, sizeof line, fields)),
	      "100,66.9.149.187,7001,;100,66.9.149.187,7002,no flow takes it;");
	CHECK_OK(pclose(fields));
}

CASE(only_some_ports_have_raw_packet_qps, "local local+ethernet local+mlx5")
{
	struct ibv_device_attr_ex offer;

	OPEN();
	struct ibv_qp_init_attr init = {.qp_type = IBV_QPT_RAW_PACKET, .send_cq = a->cq, .recv_cq = a->cq};
	struct ibv_wq_init_attr wq = {.max_wr = 1, .max_sge = 1, .pd = a->pd, .cq = a->cq};

	CHECK_FAILS(ibv_create_qp(a->pd, &init), NULL, EOPNOTSUPP);
	CHECK_FAILS(ibv_create_wq(a->context, &wq), NULL, EOPNOTSUPP);
	CHECK_FAILS(TRY_FLOW(a->qp, ATTR()), NULL, EOPNOTSUPP);
	CHECK_OK(ibv_query_device_ex(a->context, NULL, &offer));
	CHECK_EQ(offer.orig_attr.device_cap_flags & (IBV_DEVICE_MANAGED_FLOW_STEERING | IBV_DEVICE_RAW_IP_CSUM), 0);
	CHECK_EQ(offer.max_wq_type_rq | offer.raw_packet_caps | offer.rss_caps.supported_qpts, 0);
}
