/* Posting work to an end, and checking what comes of it. */
#pragma once

#include "end.h"

#define SEND IBV_WR_SEND
#define SEND_IMM IBV_WR_SEND_WITH_IMM
#define WRITE IBV_WR_RDMA_WRITE
#define WRITE_IMM IBV_WR_RDMA_WRITE_WITH_IMM
#define READ IBV_WR_RDMA_READ
#define FETCH_ADD IBV_WR_ATOMIC_FETCH_AND_ADD
#define COMPARE_SWAP IBV_WR_ATOMIC_CMP_AND_SWP

/* The immediate data of every request that has some. */
enum { IMMEDIATE = 0x12345678 };

struct work {
	enum ibv_wr_opcode opcode;
	size_t length;
	uint64_t id;
	struct ibv_mr *mr; /* local memory; by default, the end's buffer */
	size_t offset;
	size_t remote_offset; /* in the other end's window */
	unsigned flags;
	bool unsignalled;
	uint64_t compare_add, swap;
};

/* A send request, for a case to alter before it is submitted. */
struct request {
	struct ibv_send_wr wr;
	struct ibv_sge sge[MAX_SGE];
};

struct ibv_sge slice(const struct ibv_mr *, size_t offset, size_t length);
void prepare(struct request *, const struct end *, struct work);
/* These return what the verb returns, having checked `bad_wr`. */
int submit(const struct end *, struct request *);
int post(const struct end *, struct work);
int receive_list(const struct end *, uint64_t id, struct ibv_sge *, int count);
int receive(const struct end *, uint64_t id, size_t offset, size_t length);

#define WORK(operation, bytes, ...) ((struct work){.opcode = operation, .length = bytes, __VA_ARGS__})
#define PREPARE(request, end, ...) prepare(request, end, WORK(__VA_ARGS__))
#define POST(end, ...) CHECK_OK(post(end, WORK(__VA_ARGS__)))
#define RECEIVE(end, id, offset, length) CHECK_OK(receive(end, id, offset, length))

struct ibv_wc next_completion(const char *where, const struct end *);
struct ibv_wc expect(const char *where, const struct end *, uint64_t id, enum ibv_wc_status);
void expect_nothing(const char *where, const struct end *);
struct ibv_async_event expect_event(const char *where, const struct end *, enum ibv_event_type);
void check_holds(const char *where, const struct end *, size_t offset, size_t length, unsigned seed);
void perform(const char *where, const struct end *, struct work, enum ibv_wc_status);

#define NEXT_COMPLETION(end) next_completion(HERE, end)
#define EXPECT(end, id, status) expect(HERE, end, id, IBV_WC_##status)
#define EXPECT_NOTHING(end) expect_nothing(HERE, end)
/* Takes and acknowledges asynchronous events up to one of this type. */
#define EXPECT_EVENT(end, type) expect_event(HERE, end, IBV_EVENT_##type)
/* The buffer has the pattern at this place, and is blank everywhere else. */
#define CHECK_HOLDS(end, offset, length, seed) check_holds(HERE, end, offset, length, seed)
#define CHECK_UNTOUCHED(end) CHECK_BLANK((end)->buffer, (end)->size)
/* Posts one request and waits for it to complete with this status. */
#define PERFORM(end, status, ...) perform(HERE, end, WORK(__VA_ARGS__), IBV_WC_##status)

bool consumes_receive(enum ibv_wr_opcode);

/*
 * Has `a` move data to or from `b`, and checks both completions and every byte of both buffers.
 * It takes steps on both sides.
 */
void transfer(enum ibv_wr_opcode, size_t length);
/* A transfer of each kind that the QP type has. */
void check_traffic(void);
