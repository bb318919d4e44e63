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

#define query_counter_caps NEWER(1.18, int, _ibv_query_comp_cntr_caps, struct ibv_context *, void *, size_t)
#define create_counter NEWER(1.18, void *, ibv_create_comp_cntr, struct ibv_context *, uint32_t[3])
#define destroy_counter NEWER(1.18, int, ibv_destroy_comp_cntr, void *)
#define attach_counter NEWER(1.18, int, ibv_qp_attach_comp_cntr, struct ibv_qp *, void *, uint32_t[2])
#define read_counter NEWER(1.18, int, ibv_read_comp_cntr, void *, uint64_t *)
#define read_errors NEWER(1.18, int, ibv_read_err_comp_cntr, void *, uint64_t *)
#define set_counter NEWER(1.18, int, ibv_set_comp_cntr, void *, uint64_t)
#define set_errors NEWER(1.18, int, ibv_set_err_comp_cntr, void *, uint64_t)
#define add_to_counter NEWER(1.18, int, ibv_inc_comp_cntr, void *, uint64_t)
#define add_to_errors NEWER(1.18, int, ibv_inc_err_comp_cntr, void *, uint64_t)
