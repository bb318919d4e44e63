/* Ethernet frames, and the flows that take them. */
#pragma once

#include <netinet/in.h>

#include "said.h"

/* Puts each peer on the mlx5 profile with an Ethernet port. */
#define RAW(peer) peer "+mlx5+ethernet "
#define RAW_ALONE RAW("local")
#define RAW_PAIRED RAW("local") RAW("polling") RAW("stopped") RAW("asleep+seccomp+undumpable")

enum { FRAME_ROOM = 256, SOURCE_PORT = 2794, TARGET_PORT = 1766 };

/* Zero gives the default. */
struct frame {
	size_t length;       /* 100 */
	uint8_t mac;         /* the first byte of the destination: 2 */
	uint16_t vlan;       /* none */
	const char *from, *to; /* 66.9.149.187 and 161.142.100.80; IPv6 makes it IPv6 */
	uint8_t protocol;    /* UDP */
	uint8_t tos;
	uint16_t port; /* TARGET_PORT */
	unsigned seed; /* of its data */
};
#define FRAME(...) ((struct frame){__VA_ARGS__})

/* Leaves the checksums blank. Returns the length. */
size_t build_frame(uint8_t *bytes, struct frame);
/* Sends it from the start of the end's buffer, and waits for the completion. */
void send_frame(struct end *, struct frame);
void check_frame(const char *where, const uint8_t *bytes, struct frame);

/* Opens `a` and `b` with raw packet QPs in RTS. */
void raw_connect(struct options);
void raw_raise(struct ibv_qp *);
/* One more QP in RTS on the end's CQ, with eight receives at this offset of the buffer. */
struct ibv_qp *add_receiver(struct end *, size_t offset);

/* Zero for a spec's type ends the list. Sizes are filled in. */
struct ibv_flow *try_flow(struct ibv_qp *, struct ibv_flow_attr, const struct ibv_flow_spec *specs);
#define ATTR(...) ((struct ibv_flow_attr){.port = PORT, __VA_ARGS__})
#define TRY_FLOW(qp, attr, ...) try_flow(qp, attr, (struct ibv_flow_spec[]){__VA_ARGS__ __VA_OPT__(,) {}})
#define FLOW(...) MUST(TRY_FLOW(__VA_ARGS__))

#define TO_MAC(first) {.eth = {IBV_FLOW_SPEC_ETH, .val.dst_mac = {first}, .mask.dst_mac = {0xff}}}
#define TO_PORT(kind, number)                                                                     \
	{.tcp_udp = {IBV_FLOW_SPEC_##kind, .val.dst_port = htons(number), .mask.dst_port = 0xffff}}
