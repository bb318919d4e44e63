#include "model.h"

#include <stdlib.h>
#include <string.h>

enum { RC_UD = HAS_RC | HAS_UD, CLASSIC = RC_UD | HAS_UC | HAS_SRQ | HAS_ATOMICS };

static const struct model MODELS[] = {
	{"mlx5", "mlx5_0", 0x2c9, CLASSIC | HAS_WINDOWS, {8192, 32768, 30, 32, 828}, 4194303, 16,
	 127, 128, 128, ENOMEM, ENOMEM, EINVAL, 0x88, 0xf9},
	{"mlx4", "mlx4_0", 0x2c9, CLASSIC | HAS_WINDOWS, {16351, 16384, 32, 32, 912}, 4194303, 16,
	 127, 100, 128, ENOMEM, ENOMEM, ENOMEM, 0x88, 0xf9},
	{"efa", "efa_0", 0x1d0f, HAS_UD, {4096, 32768, 2, 3, 32}, 32768, 0,
	 128, 128, 128, ENOMEM, EINVAL, EINVAL, 7, 1},
	{"bnxt_re", "bnxt_re0", 0x14e4, RC_UD | HAS_SRQ | HAS_ATOMICS, {32768, 32768, 6, 6, 96}, 1048575, 126,
	 100, 100, 100, ENOMEM, ENOMEM, ENOMEM, 7, 11},
	{"erdma", "erdma_0", 0x1ded, HAS_RC | HAS_ATOMICS, {8192, 32768, 6, 1, 96}, 1048576, 128,
	 128, 128, 128, -ENOMEM, -EINVAL, -EINVAL, 0, 0},
	{"hns", "hns_0", 0x19e5, HAS_RC | HAS_SRQ | HAS_ATOMICS | LOWERS_INLINE,
	 {32768, 32768, 32, 32, 32}, 4194303, 128,
	 128, 128, 128, ENOMEM, EINVAL, EINVAL, 0, 0},
	{"irdma", "irdma0", 0x8086, RC_UD | HAS_WINDOWS, {8127, 8127, 6, 6, 101}, 1048574, 8,
	 100, 100, 100, ENOMEM, EINVAL, EINVAL, 0x10003, 0x10001},
	{"mana", "mana_0", 0x1414, HAS_RC | LOWERS_INLINE, {16384, 16384, 30, 15, 0}, 16384, 16,
	 100, 100, 100, ENOMEM, EINVAL, EINVAL, 0x162, 0xfff},
	{"mthca", "mthca0", 0x2c9, CLASSIC, {16384, 16384, 27, 27, 444}, 131071, 4,
	 127, 128, 128, -1, -1, -1, 0x88, 0xf9},
	{"qedr", "qedr0", 0x1077, HAS_RC | HAS_SRQ | HAS_ATOMICS, {32767, 32767, 4, 4, 256}, 4194303, 32,
	 100, 100, 100, -ENOMEM, -EINVAL, -ENOMEM, 0, 0},
	{"pvrdma", "vmw_pvrdma0", 0x15ad, RC_UD | HAS_SRQ | HAS_ATOMICS | LOWERS_INLINE,
	 {1024, 1024, 16, 16, 0}, 262144, 16,
	 128, 128, 128, ENOMEM, EINVAL, EINVAL, 0, 0},
	{"ipath", "qib0", 0x1175, CLASSIC | LOWERS_INLINE, {16383, 16383, 32, 32, 0}, 196607, 16,
	 100, 100, 100, ENOMEM, EINVAL, EINVAL, 0, 0},
	{"hfi1", "hfi1_0", 0x1175, CLASSIC | LOWERS_INLINE, {16383, 16383, 32, 32, 0}, 3145727, 16,
	 100, 100, 100, ENOMEM, EINVAL, EINVAL, 0, 0},
};

const struct model *model;

void open_model(void)
{
	const char *profile = MUST(getenv("SOFTVERBS_ADAPTER"));

	for (size_t i = 0; i < COUNT(MODELS); i++)
		if (!strcmp(MODELS[i].profile, profile))
			model = &MODELS[i];
	CHECK(model);
	listen_in();
	OPEN(.type = model->has & HAS_RC ? IBV_QPT_RC : IBV_QPT_UD, .frugal = true, .global = true,
	     .signal_all = true);
	AT(A) {
		CHECK_OK(strcmp(ibv_get_device_name(a->context->device), model->device));
		CHECK_EQ(a->limits.vendor_id, model->vendor_id);
	}
}
