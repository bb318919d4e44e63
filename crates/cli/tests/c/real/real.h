/*
 * Cases for `softverbs run --real`, which scripts/real-checks runs in a guest. Their settings are a
 * peer, and `+siw` for Soft-iWARP in the place of Soft-RoCE.
 */
#pragma once

#include <stdlib.h>

#include "said.h"

#define BOTH "local asleep"

/* These hold for the process if they come before its first verbs call. */
#define RULE(rule) CHECK_OK(setenv("SOFTVERBS_FAULTS", rule, 1))
#define STRICT() CHECK_OK(setenv("SOFTVERBS_STRICT", "1", 1))
#define CHAOS(freedoms) CHECK_OK(setenv("SOFTVERBS_CHAOS", freedoms, 1))

/* Both posting interfaces, and both polling interfaces. */
#define EXTENDED .send_ops = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ, .extended_cq = true

/* An end that is EXTENDED posts and polls through those. */
int post_either(const struct end *, struct work);
struct ibv_wc expect_either(const char *where, const struct end *, uint64_t id, enum ibv_wc_status);
#define post post_either
#define expect expect_either
#define perform(where, end, work, status) ({ CHECK_OK(post(end, work)); expect(where, end, (work).id, status); })

/* Keeps B's objects out of the sight of A's process, as they would be on another host. */
#define ELSEWHERE() CHECK(!here(B) || !setenv("SOFTVERBS_FABRIC", "elsewhere", 1))
