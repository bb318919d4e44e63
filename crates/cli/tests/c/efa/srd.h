/* Ends whose QP is an SRD QP. A is on the first adapter, and B on the second. */
#pragma once

#include <infiniband/efadv.h>

#include "said.h"

#define ON_EFA(peer) peer "+efa+two_devices "
#define EFA_WIRED ON_EFA("asleep+wire")
#define EFA_LOSSY ON_EFA("asleep+wire+lossy")
/* Every way in which a request can reach its target. */
#define EFA_PAIRED ON_EFA("local") ON_EFA("asleep") ON_EFA("polling") ON_EFA("stopped") EFA_WIRED

enum {
	DEPTH = 256,
	MAX_SEND = 8928,
	RNR_FOR_EVER = 7,
	EFA_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
};

/* The adapter's own status, in vendor_err. */
enum { BAD_LKEY = 5, TOO_LONG, BAD_ADDRESS, BAD_DEST_QPN = 9, RNR, REMOTE_LENGTH, UNKNOWN_PEER = 14 };

/* Opens `a` and `b` in RTS, each with an address handle for the other. */
void efa_connect(enum ibv_qp_type, uint8_t rnr_retry);
#define SRD_CONNECT() efa_connect(IBV_QPT_DRIVER, RNR_FOR_EVER)

struct ibv_ah *ah_for(const struct end *, union ibv_gid);
/* Posts through the ibv_wr_* calls, and returns what ibv_wr_complete does. */
int srd_post_to(const struct end *, struct work, uint32_t qpn, uint32_t qkey);
#define SRD_TRY(end, ...) srd_post_to(end, WORK(__VA_ARGS__), (end)->other->qpn, QKEY)
#define SRD_POST(end, ...) CHECK_OK(SRD_TRY(end, __VA_ARGS__))
