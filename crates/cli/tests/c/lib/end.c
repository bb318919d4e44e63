#include "end.h"

#include <stdlib.h>
#include <sys/mman.h>

enum { RETRY_FOR_EVER = 7, TIMEOUT_67_MS = 14, TIMEOUT_4_S = 20, RNR_TIMER_640_US = 12 };

struct end *a, *b;

/* What a polling peer polls. It stays empty, so the case loses no completion. */
static struct ibv_cq *idle_cq;

static void poll_idle_cq(void)
{
	struct ibv_wc wc;

	if (idle_cq)
		CHECK_EQ(ibv_poll_cq(idle_cq, 1, &wc), 0);
}

struct ibv_context *open_device(int index)
{
	int count;
	struct ibv_device **devices = MUST(ibv_get_device_list(&count));

	CHECK_THAT(count, >, index);
	struct ibv_context *context = MUST(ibv_open_device(devices[index]));
	ibv_free_device_list(devices);
	return context;
}

/* RDMA_GID lets the cases run on other adapters, for comparison. */
static int gid_index(void)
{
	return atoi(getenv("RDMA_GID") ?: "0");
}

static void create_queues(struct end *end)
{
	const struct options *options = &end->options;
	int cqe = options->cqe ?: 4 * (int)options->depth;

	if (options->channel)
		end->channel = MUST(ibv_create_comp_channel(end->context));
	if (options->extended_cq) {
		struct ibv_cq_init_attr_ex attr = {
			.cqe = cqe, .cq_context = end, .channel = end->channel, .wc_flags = IBV_WC_STANDARD_FLAGS};

		end->cq_ex = MUST(ibv_create_cq_ex(end->context, &attr));
		end->cq = ibv_cq_ex_to_cq(end->cq_ex);
	} else {
		end->cq = MUST(ibv_create_cq(end->context, cqe, end, end->channel, 0));
	}
	if (options->srq) {
		struct ibv_srq_init_attr attr = {.attr = {.max_wr = options->depth, .max_sge = MAX_SGE}};

		end->srq = MUST(ibv_create_srq(end->pd, &attr));
	}
	if (peer == PEER_POLLING && here(B) && !idle_cq) {
		idle_cq = MUST(ibv_create_cq(end->context, 1, NULL, NULL, 0));
		peer_poll = poll_idle_cq;
	}
}

void end_open(struct end *end, struct options options)
{
	options.type = options.type ?: IBV_QPT_RC;
	options.depth = options.depth ?: 64;
	*end = (struct end){.options = options, .other = end->other, .size = options.size ?: 64 * KIB};

	end->context = open_device(options.device);
	CHECK_OK(ibv_query_device(end->context, &end->limits));
	CHECK_OK(ibv_query_port(end->context, PORT, &end->port));
	CHECK_OK(ibv_query_gid(end->context, PORT, gid_index(), &end->gid));
	end->lid = end->port.lid;
	/* Close to the end of 24 bits, so that every case crosses the wrap. */
	end->psn = end == a ? 0xfffffe : 0xfffffd;
	end->pd = MUST(ibv_alloc_pd(end->context));
	end->buffer = map_blank(end->size);
	end->mr = end_expose(end, end->buffer, end->size,
			     FULL_ACCESS & ~(options.frugal ? IBV_ACCESS_REMOTE_ATOMIC : 0));
	create_queues(end);
	end_create_qp(end);
}

void end_close(struct end *end)
{
	if (end->qp)
		end_destroy_qp(end);
	if (end->ah)
		CHECK_OK(ibv_destroy_ah(end->ah));
	if (end->srq)
		CHECK_OK(ibv_destroy_srq(end->srq));
	if (end->cq)
		CHECK_OK(ibv_destroy_cq(end->cq));
	if (end->channel)
		CHECK_OK(ibv_destroy_comp_channel(end->channel));
	if (end->mr)
		end_deregister(end);
	if (idle_cq && idle_cq->context == end->context) {
		CHECK_OK(ibv_destroy_cq(idle_cq));
		idle_cq = NULL;
	}
	CHECK_OK(ibv_dealloc_pd(end->pd));
	CHECK_OK(ibv_close_device(end->context));
	CHECK_OK(munmap(end->buffer, end->size));
}

void end_create_qp(struct end *end)
{
	const struct options *options = &end->options;
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = end->cq,
		.recv_cq = end->cq,
		.srq = end->srq,
		.cap = {options->depth, options->depth, MAX_SGE, MAX_SGE, MAX_INLINE},
		.qp_type = options->type,
		.sq_sig_all = options->signal_all,
		.comp_mask = IBV_QP_INIT_ATTR_PD | (options->send_ops ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
		.pd = end->pd,
		.send_ops_flags = options->send_ops,
	};

	if (options->frugal)
		attr.cap = (struct ibv_qp_cap){options->depth, options->depth, 1, 1, 0};
	end->qp = MUST(ibv_create_qp_ex(end->context, &attr));
	end->cap = attr.cap;
	end->qpn = end->qp->qp_num;
}

void end_destroy_qp(struct end *end)
{
	CHECK_OK(ibv_destroy_qp(end->qp));
	end->qp = NULL;
}

void end_deregister(struct end *end)
{
	CHECK_OK(ibv_dereg_mr(end->mr));
	end->mr = NULL;
}

struct ibv_mr *end_expose(struct end *end, void *bytes, size_t length, unsigned access)
{
	struct ibv_mr *mr = MUST(ibv_reg_mr(end->pd, bytes, length, access));

	end->window = (struct window){(uintptr_t)bytes, mr->rkey};
	return mr;
}

static struct ibv_ah_attr path_to_other(const struct end *end)
{
	struct ibv_ah_attr path = {.dlid = end->other->lid, .port_num = PORT};

	if (end->options.global || end->port.link_layer == IBV_LINK_LAYER_ETHERNET) {
		path.is_global = 1;
		path.grh = (struct ibv_global_route){
			.dgid = end->other->gid, .sgid_index = gid_index(), .hop_limit = 1};
	}
	return path;
}

static int required_attributes(enum ibv_qp_type type, enum ibv_qp_state state)
{
	int reliable = type == IBV_QPT_RC ? ~0 : 0, connected = type != IBV_QPT_UD ? ~0 : 0;

	switch (state) {
	case IBV_QPS_INIT:
		return IBV_QP_PKEY_INDEX | IBV_QP_PORT | (connected ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY);
	case IBV_QPS_RTR:
		return (connected & (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)) |
		       (reliable & (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	case IBV_QPS_RTS:
		return IBV_QP_SQ_PSN | (reliable & (IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
						    IBV_QP_MAX_QP_RD_ATOMIC));
	default:
		return 0;
	}
}

struct transition end_transition(const struct end *end, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = {
		.qp_state = state,
		.port_num = PORT,
		.qkey = QKEY,
		.qp_access_flags = REMOTE_ACCESS & ~end->options.forbidden,
		.ah_attr = path_to_other(end),
		.path_mtu = end->port.active_mtu,
		.dest_qp_num = end->other->qpn,
		.rq_psn = end->other->psn,
		.sq_psn = end->psn,
		.max_dest_rd_atomic = end->limits.max_qp_rd_atom,
		.max_rd_atomic = end->limits.max_qp_init_rd_atom,
		.min_rnr_timer = RNR_TIMER_640_US,
		.timeout = end->options.impatient ? TIMEOUT_67_MS : TIMEOUT_4_S,
		.retry_cnt = 7,
		.rnr_retry = end->options.finite_rnr ? 2 : RETRY_FOR_EVER,
	};

	return (struct transition){attr, IBV_QP_STATE | required_attributes(end->options.type, state)};
}

void end_move(struct end *end, enum ibv_qp_state state)
{
	struct transition move = end_transition(end, state);

	CHECK_OK(ibv_modify_qp(end->qp, &move.attr, move.mask));
	if (state == IBV_QPS_RTS && end->options.type == IBV_QPT_UD && !end->ah)
		end->ah = MUST(ibv_create_ah(end->pd, &move.attr.ah_attr));
}

void end_raise(struct end *end, enum ibv_qp_state state)
{
	for (enum ibv_qp_state next = IBV_QPS_INIT; next <= state; next++)
		end_move(end, next);
}

enum ibv_qp_state end_state(const struct end *end)
{
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init;

	CHECK_OK(ibv_query_qp(end->qp, &attr, IBV_QP_STATE, &init));
	return attr.qp_state;
}

void pair_open(struct options of_a, struct options of_b)
{
	a = shared(sizeof *a);
	b = shared(sizeof *b);
	AT(A) {
		a->other = b;
		end_open(a, of_a);
	}
	AT(B) {
		b->other = a;
		end_open(b, of_b);
	}
}

void pair_connect(void)
{
	AT(A) end_raise(a, IBV_QPS_RTS);
	AT(B) end_raise(b, IBV_QPS_RTS);
}

void pair_reconnect(void)
{
	AT(A) end_move(a, IBV_QPS_RESET);
	AT(B) end_move(b, IBV_QPS_RESET);
	pair_connect();
}

void pair_close(void)
{
	meet();
	AT(A) end_close(a);
	AT(B) end_close(b);
}
