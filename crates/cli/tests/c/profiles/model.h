/* What the hardware of each profile does, written apart from the profiles themselves. */
#pragma once

#include "said.h"

/* Settings: every profile that has RC QPs, and every profile. */
#define WITH_RC(peer)                                                                             \
	peer "+mlx5 " peer "+mlx4 " peer "+bnxt_re " peer "+erdma " peer "+hns " peer "+irdma "     \
	peer "+mana " peer "+mthca " peer "+qedr " peer "+pvrdma " peer "+ipath " peer "+hfi1"
#define EVERY(peer) WITH_RC(peer) " " peer "+efa"

enum { HAS_RC = 1, HAS_UC = 2, HAS_UD = 4, HAS_SRQ = 8, HAS_ATOMICS = 16, HAS_WINDOWS = 32 };
/* It grants less inline data than was asked for, where others fail. */
enum { LOWERS_INLINE = 64 };

struct model {
	const char *profile, *device;
	uint32_t vendor_id;
	unsigned has;
	/* The most that a QP and a CQ can have. */
	struct ibv_qp_cap most;
	int most_cqe, most_reads;
	/* What is granted of 100 entries. */
	int cqe, send_wr, recv_wr;
	/* What posting returns. */
	int full, send_sges, recv_sges;
	/* The vendor_err of IBV_WC_REM_ACCESS_ERR, and of IBV_WC_WR_FLUSH_ERR. */
	uint32_t access_error, flush_error;
};

extern const struct model *model;

/* Sets `model`, and opens `a` and `b` with RC QPs, or with UD if the adapter has only that. */
void open_model(void);
