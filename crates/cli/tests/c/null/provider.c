/*
 * A libibverbs whose one adapter does nothing, in as few instructions as it can. Each request has a
 * completion at once. NULL_DEVICES=0 takes the adapter away.
 */
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdlib.h>
#include <string.h>

#undef ibv_get_device_list

enum { QP_NUMBER = 0x11 };

static struct ibv_device device = {.name = "null0"};
static uint64_t latest_id;
static enum ibv_wc_opcode latest_opcode;

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	(void)qp, (void)bad;
	latest_id = wr->wr_id;
	latest_opcode = IBV_WC_RDMA_WRITE;
	return 0;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	(void)qp, (void)bad;
	latest_id = wr->wr_id;
	latest_opcode = IBV_WC_RECV;
	return 0;
}

static int poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *wc)
{
	(void)cq, (void)most;
	*wc = (struct ibv_wc){.wr_id = latest_id, .opcode = latest_opcode, .qp_num = QP_NUMBER};
	return 1;
}

static int start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr)
{
	(void)attr;
	cq->wr_id = latest_id;
	return 0;
}

static void write_to(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address)
{
	(void)rkey, (void)address;
	latest_id = qp->wr_id;
	latest_opcode = IBV_WC_RDMA_WRITE;
}

static void nothing(void) {}
static int zero(void) { return 0; }
static uint32_t read_qp_num(void) { return QP_NUMBER; }
static enum ibv_wc_opcode read_opcode(void) { return latest_opcode; }

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	struct ibv_cq_ex *cq = calloc(1, sizeof *cq);

	*cq = (struct ibv_cq_ex){.context = context, .cqe = attr->cqe, .start_poll = start_poll};
	cq->end_poll = (void *)nothing;
	cq->read_opcode = (void *)read_opcode;
	cq->read_qp_num = attr->wc_flags & IBV_WC_EX_WITH_QP_NUM ? (void *)read_qp_num : NULL;
	return cq;
}

static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	struct ibv_qp_ex *qp = calloc(1, sizeof *qp);

	qp->qp_base = (struct ibv_qp){.context = context, .pd = attr->pd, .send_cq = attr->send_cq,
				      .recv_cq = attr->recv_cq, .qp_num = QP_NUMBER, .qp_type = attr->qp_type};
	qp->wr_rdma_write = write_to;
	qp->wr_start = qp->wr_abort = (void *)nothing;
	qp->wr_set_sge = (void *)nothing;
	qp->wr_complete = (void *)zero;
	return &qp->qp_base;
}

struct ibv_device **ibv_get_device_list(int *count)
{
	static struct ibv_device *list[2] = {&device};
	int is_hidden = !strcmp(getenv("NULL_DEVICES") ?: "", "0");

	if (count)
		*count = !is_hidden;
	return list + is_hidden;
}

struct ibv_context *ibv_open_device(struct ibv_device *chosen)
{
	struct verbs_context *context = calloc(1, sizeof *context);

	*context = (struct verbs_context){.create_cq_ex = create_cq_ex, .create_qp_ex = create_qp_ex, .sz = sizeof *context};
	context->context = (struct ibv_context){
		.device = chosen,
		.ops = {.post_send = post_send, .post_recv = post_recv, .poll_cq = poll_cq},
		.abi_compat = __VERBS_ABI_IS_EXTENDED,
	};
	return &context->context;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	struct ibv_pd *pd = calloc(1, sizeof *pd);

	pd->context = context;
	return pd;
}

/* It sets errno although it succeeds, as real calls may. */
int ibv_dealloc_pd(struct ibv_pd *pd)
{
	free(pd);
	errno = EDOM;
	return 0;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	(void)pd, (void)attr;
	errno = EOPNOTSUPP;
	return NULL;
}

struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp) { return (struct ibv_qp_ex *)qp; }

/* The same file also serves as libmlx5. */
int mlx5dv_init_obj(void *objects, uint64_t types) { return !objects || !types ? EINVAL : 0; }
