/* One end of a connection: a device context with a queue pair, a CQ and a registered buffer. */
#pragma once

#include <infiniband/verbs.h>

#include "case.h"

enum {
	PORT = 1,
	QKEY = 0x1badcafe,
	GRH_SIZE = 40,
	MAX_SGE = 4,
	MAX_INLINE = 64,
	REMOTE_ACCESS = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
	FULL_ACCESS = IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS,
};

/* Zero gives the default. */
struct options {
	enum ibv_qp_type type; /* RC */
	size_t size;           /* of the buffer: 64 KiB */
	uint32_t depth;        /* of each work queue: 64 */
	int cqe;               /* room for both queues */
	int device;            /* index in the device list */
	unsigned forbidden;    /* remote access that the QP withholds */
	uint64_t send_ops;     /* makes it an ibv_qp_ex with these operations */
	bool srq, channel, extended_cq, signal_all;
	bool frugal;     /* asks only for what every adapter has: one SGE, no inline data, no atomics */
	bool global;     /* sends a GRH on InfiniBand too */
	bool impatient;  /* gives up on a silent peer after half a second, not half a minute */
	bool finite_rnr; /* gives up on a peer that has no receive posted */
};

/* Memory as a peer names it. */
struct window {
	uint64_t address;
	uint32_t rkey;
};

struct end {
	/* For the other end to read. */
	uint16_t lid;
	union ibv_gid gid;
	uint32_t qpn, psn;
	struct window window; /* where the other end's operations go: at first, the buffer */

	/* Valid in the owner's process alone. */
	struct options options;
	struct end *other;
	struct ibv_context *context;
	struct ibv_device_attr limits;
	struct ibv_port_attr port;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq_ex *cq_ex;
	struct ibv_cq *cq;
	struct ibv_srq *srq;
	struct ibv_qp *qp;
	struct ibv_qp_cap cap;
	struct ibv_ah *ah;
	uint8_t *buffer; /* starts BLANK */
	size_t size;
	struct ibv_mr *mr;
};

/* The ends of sides A and B, in shared memory. */
extern struct end *a, *b;

struct ibv_context *open_device(int index);

/* Leaves the QP in RESET. */
void end_open(struct end *, struct options);
/* Destroys whatever is not null. */
void end_close(struct end *);
/* Gives the end a new QP in RESET. The one before, if any, is the caller's to keep. */
void end_create_qp(struct end *);
void end_destroy_qp(struct end *);
void end_deregister(struct end *);
/* Registers memory and makes it the end's window. */
struct ibv_mr *end_expose(struct end *, void *bytes, size_t length, unsigned access);

/* The required attributes for moving the QP up into a state, towards `end->other`. */
struct transition {
	struct ibv_qp_attr attr;
	int mask;
};
struct transition end_transition(const struct end *, enum ibv_qp_state);
void end_move(struct end *, enum ibv_qp_state);
/* Takes the QP from RESET through every state up to this one. */
void end_raise(struct end *, enum ibv_qp_state);
enum ibv_qp_state end_state(const struct end *);

/* These take steps on both sides, so call them outside any step. */
void pair_open(struct options of_a, struct options of_b);
void pair_connect(void);
void pair_reconnect(void);
void pair_close(void);

#define OPTIONS(...) ((struct options){__VA_ARGS__})
/* Opens `a` and `b` with the same options, and leaves them in RESET. */
#define OPEN(...) pair_open(OPTIONS(__VA_ARGS__), OPTIONS(__VA_ARGS__))
#define CONNECT(...) (OPEN(__VA_ARGS__), pair_connect())
