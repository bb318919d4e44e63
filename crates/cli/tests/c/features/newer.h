/* Calls that the distribution's headers and library may predate, found under their exact versions. */
#pragma once

#include <dlfcn.h>

#include "work.h"

#define NEWER(version, result, name, ...) \
	((result(*)(__VA_ARGS__))MUST(dlvsym(RTLD_DEFAULT, #name, "IBVERBS_" #version)))

#define query_port_speed NEWER(1.16, int, ibv_query_port_speed, struct ibv_context *, uint32_t, uint64_t *)

#define alloc_buf NEWER(1.17, uint8_t *, ibv_alloc_buf, struct ibv_pd *, size_t, void **)
#define free_buf NEWER(1.17, void, ibv_free_buf, void *)
#define reg_buf_mr NEWER(1.17, struct ibv_mr *, ibv_reg_buf_mr, struct ibv_pd *, void *, void *, size_t, int)
