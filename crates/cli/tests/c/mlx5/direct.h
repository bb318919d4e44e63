/* Drives queues as a program does that has them in the hardware's format. */
#pragma once

#include <infiniband/mlx5dv.h>

#include "said.h"

#define MLX5 "local+mlx5 asleep+mlx5"
#define BOTH_LINKS MLX5 " asleep+mlx5+ethernet"
#define SIGNALLED MLX5_WQE_CTRL_CQ_UPDATE

struct queues {
	struct mlx5dv_qp qp;
	struct mlx5dv_cq cq;
	struct mlx5dv_srq srq;
	uint32_t qpn, taken, events;
	uint16_t blocks, receives;
};

/* Those of the ends `a` and `b`, each in its side's process. */
extern struct queues qa, qb;

void expose(struct queues *, const struct end *);
/* Connects `a` and `b`, and exposes their queues. */
#define DIRECT(...) (CONNECT(__VA_ARGS__), expose_both())
void expose_both(void);

struct wqe {
	union {
		struct mlx5_wqe_ctrl_seg control;
		uint8_t bytes[1024];
	};
	size_t length;
};

struct wqe wqe_begin(const struct queues *, uint8_t opcode, uint8_t flags);
void wqe_add(struct wqe *, const void *segment, size_t length);
void wqe_address(struct wqe *, struct ibv_ah *, uint32_t qpn, uint64_t key, bool compact);
void wqe_remote(struct wqe *, uint64_t address, uint32_t rkey);
void wqe_pointer(struct wqe *, struct ibv_sge);
void wqe_inline(struct wqe *, const void *bytes, uint32_t length);
/* Copies it into the send queue, and returns its index. */
uint16_t wqe_write(struct queues *, const struct wqe *);
void ring(struct queues *);
uint16_t wqe_post(struct queues *, const struct wqe *);
/* A signalled send of the start of the end's buffer, or a transfer with the other end's window. */
uint16_t post_simple(struct queues *, const struct end *, uint8_t opcode, size_t length);

void post_receive(struct queues *, struct ibv_sge);
/* Fills the WQE with this index, which the caller knows to be next in the list. */
void post_shared_receive(struct queues *, uint16_t index, struct ibv_sge);

/* Null if the adapter still owns the next entry. */
struct mlx5_cqe64 *peek_cqe(const struct queues *);
struct mlx5_cqe64 *expect_cqe(const char *where, struct queues *, uint8_t opcode, uint16_t counter);
void expect_error(const char *where, struct queues *, uint8_t opcode, uint16_t counter, uint8_t syndrome);
void arm(struct queues *, bool solicited_only);

#define EXPECT_CQE(queues, opcode, counter) expect_cqe(HERE, queues, MLX5_CQE_##opcode, counter)
#define EXPECT_ERROR(queues, opcode, counter, syndrome) \
	expect_error(HERE, queues, MLX5_CQE_##opcode, counter, MLX5_CQE_SYNDROME_##syndrome##_ERR)
