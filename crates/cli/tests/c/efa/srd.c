#include "srd.h"

static struct ibv_qp *create_qp(struct end *end, enum ibv_qp_type type)
{
	const uint64_t rdma =
		IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
	struct efadv_qp_init_attr srd = {.driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD};
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = end->cq,
		.recv_cq = end->cq,
		.cap = {DEPTH, DEPTH, 2, 1, 32},
		.qp_type = type,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = end->pd,
		.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM,
	};

	if (type == IBV_QPT_UD)
		return MUST(ibv_create_qp_ex(end->context, &attr));
	attr.send_ops_flags |= rdma;
	return MUST(efadv_create_qp_ex(end->context, &attr, &srd, sizeof srd));
}

static struct ibv_cq *idle_cq;

static void poll_idle_cq(void)
{
	struct ibv_wc wc;

	CHECK_EQ(ibv_poll_cq(idle_cq, 1, &wc), 0);
}

static void open_end(struct end *end, struct end *other, enum ibv_qp_type type, uint8_t rnr_retry)
{
	struct ibv_cq_init_attr_ex cq = {.cqe = 2 * DEPTH, .wc_flags = IBV_WC_STANDARD_FLAGS};
	struct efadv_cq_init_attr with_sgid = {.wc_flags = EFADV_WC_EX_WITH_SGID};
	struct ibv_qp_attr attr = {.port_num = PORT, .qkey = QKEY, .rnr_retry = rnr_retry};
	const int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY,
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN | (rnr_retry == RNR_FOR_EVER ? 0 : IBV_QP_RNR_RETRY),
	};

	*end = (struct end){.options.type = type, .other = other, .size = MIB};
	end->context = open_device(end == b);
	CHECK_OK(ibv_query_gid(end->context, PORT, 0, &end->gid));
	end->pd = MUST(ibv_alloc_pd(end->context));
	end->buffer = map_blank(end->size);
	end->mr = end_expose(end, end->buffer, end->size, EFA_ACCESS);
	end->cq_ex = MUST(efadv_create_cq(end->context, &cq, &with_sgid, sizeof with_sgid));
	end->cq = ibv_cq_ex_to_cq(end->cq_ex);
	end->qp = create_qp(end, type);
	end->qpn = end->qp->qp_num;
	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		CHECK_OK(ibv_modify_qp(end->qp, &attr, IBV_QP_STATE | masks[attr.qp_state]));
	if (peer == PEER_POLLING && end == b) {
		idle_cq = MUST(ibv_create_cq(end->context, 1, NULL, NULL, 0));
		peer_poll = poll_idle_cq;
	}
}

struct ibv_ah *ah_for(const struct end *end, union ibv_gid gid)
{
	struct ibv_ah_attr path = {.grh.dgid = gid, .is_global = 1, .port_num = PORT};

	return MUST(ibv_create_ah(end->pd, &path));
}

void efa_connect(enum ibv_qp_type type, uint8_t rnr_retry)
{
	a = shared(sizeof *a);
	b = shared(sizeof *b);
	AT(A) open_end(a, b, type, rnr_retry);
	AT(B) open_end(b, a, type, rnr_retry);
	AT(A) a->ah = ah_for(a, b->gid);
	AT(B) b->ah = ah_for(b, a->gid);
	/* A process that is stopped can be served only by peers that it has met. */
	AT(B) {
		RECEIVE(b, 0, 0, GRH_SIZE);
	}
	AT(A) RECEIVE(a, 0, 0, GRH_SIZE);
	AT(B) {
		SRD_POST(b, SEND, 0);
		EXPECT(b, 0, SUCCESS);
	}
	AT(A) {
		EXPECT(a, 0, SUCCESS);
		SRD_POST(a, SEND, 0);
		EXPECT(a, 0, SUCCESS);
	}
	AT(B) EXPECT(b, 0, SUCCESS);
}

int srd_post_to(const struct end *end, struct work work, uint32_t qpn, uint32_t qkey)
{
	struct ibv_qp_ex *qp = MUST(ibv_qp_to_qp_ex(end->qp));
	struct ibv_sge sge = slice(work.mr ?: end->mr, work.offset, work.length);
	const uint64_t remote = end->other->window.address + work.remote_offset;
	const uint32_t rkey = end->other->window.rkey;

	ibv_wr_start(qp);
	qp->wr_id = work.id;
	qp->wr_flags = work.flags | (work.unsignalled ? 0 : IBV_SEND_SIGNALED);
	switch (work.opcode) {
	case SEND:
		ibv_wr_send(qp);
		break;
	case SEND_IMM:
		ibv_wr_send_imm(qp, IMMEDIATE);
		break;
	case WRITE:
		ibv_wr_rdma_write(qp, rkey, remote);
		break;
	case WRITE_IMM:
		ibv_wr_rdma_write_imm(qp, rkey, remote, IMMEDIATE);
		break;
	default:
		ibv_wr_rdma_read(qp, rkey, remote);
	}
	if (work.flags & IBV_SEND_INLINE)
		ibv_wr_set_inline_data(qp, (void *)(uintptr_t)sge.addr, sge.length);
	else
		ibv_wr_set_sge_list(qp, work.length > 0, &sge);
	ibv_wr_set_ud_addr(qp, end->ah, qpn, qkey);
	return ibv_wr_complete(qp);
}
