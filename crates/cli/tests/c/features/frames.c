#include "frames.h"

#include <arpa/inet.h>
#include <string.h>

static uint8_t *put_word(uint8_t *at, unsigned word)
{
	at[0] = word >> 8;
	at[1] = word;
	return at + 2;
}

size_t build_frame(uint8_t *bytes, struct frame frame)
{
	const char *from = frame.from ?: "66.9.149.187", *to = frame.to ?: "161.142.100.80";
	size_t length = frame.length ?: 100;
	uint8_t protocol = frame.protocol ?: IPPROTO_UDP, *at = bytes + 12, *end = bytes + length;

	fill(bytes, length, frame.seed);
	memcpy(bytes, (uint8_t[]){frame.mac ?: 2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2}, 12);
	if (frame.vlan)
		at = put_word(put_word(at, 0x8100), frame.vlan);
	if (strchr(to, ':')) {
		at = put_word(at, 0x86dd);
		put_word(put_word(put_word(at, 0x6000 | frame.tos << 4), 0), end - at - 40);
		put_word(at + 6, protocol << 8 | 64);
		CHECK(inet_pton(AF_INET6, from, at + 8) && inet_pton(AF_INET6, to, at + 24));
		at += 40;
	} else {
		at = put_word(at, 0x0800);
		memset(at, 0, 12);
		put_word(put_word(at, 0x4500 | frame.tos), end - at);
		put_word(at + 8, 64 << 8 | protocol);
		CHECK(inet_pton(AF_INET, from, at + 12) && inet_pton(AF_INET, to, at + 16));
		at += 20;
	}
	put_word(put_word(put_word(put_word(at, SOURCE_PORT), frame.port ?: TARGET_PORT), end - at), 0);
	return length;
}

void send_frame(struct end *end, struct frame frame)
{
	PERFORM(end, SUCCESS, SEND, build_frame(end->buffer, frame));
}

void check_frame(const char *where, const uint8_t *bytes, struct frame frame)
{
	static uint8_t expected[2 * KIB];

	if (memcmp(bytes, expected, build_frame(expected, frame)))
		fail(where, "the frame is not the one that was sent");
}

void raw_raise(struct ibv_qp *qp)
{
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
		struct ibv_qp_attr attr = {.qp_state = state, .port_num = PORT};

		CHECK_OK(ibv_modify_qp(qp, &attr, IBV_QP_STATE | (state == IBV_QPS_INIT ? IBV_QP_PORT : 0)));
	}
}

void raw_connect(struct options options)
{
	options.type = IBV_QPT_RAW_PACKET;
	pair_open(options, options);
	AT(A) raw_raise(a->qp);
	AT(B) raw_raise(b->qp);
}

struct ibv_qp *add_receiver(struct end *end, size_t offset)
{
	struct ibv_qp_init_attr init = {
		.qp_type = IBV_QPT_RAW_PACKET,
		.send_cq = end->cq,
		.recv_cq = end->cq,
		.cap = {.max_recv_wr = 8, .max_recv_sge = 1},
	};
	struct end view = *end;

	view.qp = MUST(ibv_create_qp(end->pd, &init));
	raw_raise(view.qp);
	for (int i = 0; i < 8; i++)
		RECEIVE(&view, offset, offset, FRAME_ROOM);
	return view.qp;
}

static size_t size_of_spec(enum ibv_flow_spec_type type)
{
	switch (type) {
	case IBV_FLOW_SPEC_ETH:
		return sizeof(struct ibv_flow_spec_eth);
	case IBV_FLOW_SPEC_IPV4:
		return sizeof(struct ibv_flow_spec_ipv4);
	case IBV_FLOW_SPEC_IPV4_EXT:
		return sizeof(struct ibv_flow_spec_ipv4_ext);
	case IBV_FLOW_SPEC_TCP:
	case IBV_FLOW_SPEC_UDP:
		return sizeof(struct ibv_flow_spec_tcp_udp);
	case IBV_FLOW_SPEC_ACTION_TAG:
		return sizeof(struct ibv_flow_spec_action_tag);
	case IBV_FLOW_SPEC_ACTION_DROP:
		return sizeof(struct ibv_flow_spec_action_drop);
	default:
		return sizeof(struct ibv_flow_spec_ipv6);
	}
}

struct ibv_flow *try_flow(struct ibv_qp *qp, struct ibv_flow_attr attr, const struct ibv_flow_spec *specs)
{
	struct {
		struct ibv_flow_attr attr;
		uint8_t specs[KIB];
	} rule = {attr, {0}};
	size_t used = 0;

	for (; specs->hdr.type; specs++, rule.attr.num_of_specs++) {
		struct ibv_flow_spec spec = *specs;

		spec.hdr.size = spec.hdr.size ?: size_of_spec(spec.hdr.type);
		memcpy(rule.specs + used, &spec, spec.hdr.size);
		used += spec.hdr.size;
	}
	rule.attr.size = sizeof attr + used;
	return ibv_create_flow(qp, &rule.attr);
}
