#include "work.h"

#include <arpa/inet.h>
#include <string.h>

struct ibv_sge slice(const struct ibv_mr *mr, size_t offset, size_t length)
{
	return (struct ibv_sge){(uintptr_t)mr->addr + offset, length, mr->lkey};
}

void prepare(struct request *request, const struct end *end, struct work work)
{
	struct ibv_send_wr *wr = &request->wr;
	struct window window = end->other->window;

	request->sge[0] = slice(work.mr ?: end->mr, work.offset, work.length);
	*wr = (struct ibv_send_wr){
		.wr_id = work.id,
		.sg_list = request->sge,
		.num_sge = work.length ? 1 : 0,
		.opcode = work.opcode,
		.send_flags = work.flags | (work.unsignalled ? 0 : IBV_SEND_SIGNALED),
		.imm_data = htonl(IMMEDIATE),
	};
	if (end->options.type == IBV_QPT_UD) {
		wr->wr.ud.ah = end->ah;
		wr->wr.ud.remote_qpn = end->other->qpn;
		wr->wr.ud.remote_qkey = QKEY;
	} else if (work.opcode == FETCH_ADD || work.opcode == COMPARE_SWAP) {
		wr->wr.atomic.remote_addr = window.address + work.remote_offset;
		wr->wr.atomic.rkey = window.rkey;
		wr->wr.atomic.compare_add = work.compare_add;
		wr->wr.atomic.swap = work.swap;
	} else {
		wr->wr.rdma.remote_addr = window.address + work.remote_offset;
		wr->wr.rdma.rkey = window.rkey;
	}
}

int submit(const struct end *end, struct request *request)
{
	struct ibv_send_wr *bad = NULL;
	int error = ibv_post_send(end->qp, &request->wr, &bad);

	CHECK(!error || bad == &request->wr);
	return error;
}

int post(const struct end *end, struct work work)
{
	struct request request;

	prepare(&request, end, work);
	return submit(end, &request);
}

int receive_list(const struct end *end, uint64_t id, struct ibv_sge *list, int count)
{
	struct ibv_recv_wr wr = {.wr_id = id, .sg_list = list, .num_sge = count}, *bad = NULL;
	int error = end->srq ? ibv_post_srq_recv(end->srq, &wr, &bad) : ibv_post_recv(end->qp, &wr, &bad);

	CHECK(!error || bad == &wr);
	return error;
}

int receive(const struct end *end, uint64_t id, size_t offset, size_t length)
{
	struct ibv_sge sge = slice(end->mr, offset, length);

	return receive_list(end, id, &sge, length ? 1 : 0);
}

struct ibv_wc next_completion(const char *where, const struct end *end)
{
	struct ibv_wc wc;
	int polled;

	WAIT_AT(where, (polled = ibv_poll_cq(end->cq, 1, &wc)));
	CHECK_EQ(polled, 1);
	return wc;
}

struct ibv_wc expect(const char *where, const struct end *end, uint64_t id, enum ibv_wc_status status)
{
	struct ibv_wc wc = next_completion(where, end);

	if (wc.wr_id != id || wc.status != status)
		fail(where, "request %ju completed with \"%s\", expected %ju with \"%s\"", (uintmax_t)wc.wr_id,
		     ibv_wc_status_str(wc.status), (uintmax_t)id, ibv_wc_status_str(status));
	return wc;
}

void expect_nothing(const char *where, const struct end *end)
{
	struct ibv_wc wc = {0};

	settle();
	if (ibv_poll_cq(end->cq, 1, &wc))
		fail(where, "request %ju completed with \"%s\", expected no completion", (uintmax_t)wc.wr_id,
		     ibv_wc_status_str(wc.status));
}

struct ibv_async_event expect_event(const char *where, const struct end *end, enum ibv_event_type type)
{
	struct ibv_async_event event;
	const char *seen = "nothing";

	do {
		if (!readable(end->context->async_fd, PATIENCE_SECONDS * 1000))
			fail(where, "got %s, expected the event \"%s\"", seen, ibv_event_type_str(type));
		CHECK_OK(ibv_get_async_event(end->context, &event));
		ibv_ack_async_event(&event);
		seen = ibv_event_type_str(event.event_type);
	} while (event.event_type != type);
	return event;
}

void check_holds(const char *where, const struct end *end, size_t offset, size_t length, unsigned seed)
{
	check_uniform(where, end->buffer, offset, BLANK);
	check_pattern(where, end->buffer + offset, length, seed);
	check_uniform(where, end->buffer + offset + length, end->size - offset - length, BLANK);
}

static enum ibv_wc_opcode completion_opcode(enum ibv_wr_opcode opcode)
{
	static const enum ibv_wc_opcode opcodes[] = {
		[SEND] = IBV_WC_SEND,        [SEND_IMM] = IBV_WC_SEND,
		[WRITE] = IBV_WC_RDMA_WRITE, [WRITE_IMM] = IBV_WC_RDMA_WRITE,
		[READ] = IBV_WC_RDMA_READ,   [FETCH_ADD] = IBV_WC_FETCH_ADD,
		[COMPARE_SWAP] = IBV_WC_COMP_SWAP,
	};

	return opcodes[opcode];
}

void perform(const char *where, const struct end *end, struct work work, enum ibv_wc_status status)
{
	CHECK_OK(post(end, work));
	struct ibv_wc wc = expect(where, end, work.id, status);

	CHECK_EQ(wc.qp_num, end->qpn);
	if (status != IBV_WC_SUCCESS)
		return;
	CHECK_EQ(wc.opcode, completion_opcode(work.opcode));
	if (work.opcode == READ || work.opcode == FETCH_ADD || work.opcode == COMPARE_SWAP)
		CHECK_EQ(wc.byte_len, work.length);
}

bool consumes_receive(enum ibv_wr_opcode opcode)
{
	return opcode == SEND || opcode == SEND_IMM || opcode == WRITE_IMM;
}

static void check_arrival(enum ibv_wr_opcode opcode, size_t length)
{
	struct ibv_wc wc = EXPECT(b, 2, SUCCESS);

	CHECK_EQ(wc.opcode, opcode == WRITE_IMM ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV);
	CHECK_EQ(wc.byte_len, length);
	CHECK_EQ(wc.qp_num, b->qpn);
	CHECK_EQ(wc.wc_flags & IBV_WC_WITH_IMM, opcode == SEND ? 0 : IBV_WC_WITH_IMM);
	if (opcode != SEND)
		CHECK_EQ(ntohl(wc.imm_data), IMMEDIATE);
	if (b->options.type == IBV_QPT_UD)
		CHECK_EQ(wc.src_qp, a->qpn);
}

void transfer(enum ibv_wr_opcode opcode, size_t length)
{
	/* Odd and unequal, so that no copy is aligned. */
	enum { LOCAL = 3, REMOTE = GRH_SIZE + 5 };
	size_t header = b->options.type == IBV_QPT_UD ? GRH_SIZE : 0;
	unsigned seed = length + opcode;

	AT(B) {
		memset(b->buffer, BLANK, b->size);
		if (opcode == READ)
			fill(b->buffer + REMOTE, length, seed);
		if (consumes_receive(opcode))
			RECEIVE(b, 2, REMOTE - header, opcode == WRITE_IMM ? 0 : header + length);
	}
	AT(A) {
		memset(a->buffer, BLANK, a->size);
		if (opcode != READ)
			fill(a->buffer + LOCAL, length, seed);
		PERFORM(a, SUCCESS, opcode, length, .id = 1, .offset = LOCAL, .remote_offset = REMOTE);
		CHECK_HOLDS(a, LOCAL, length, seed);
		/* The memory is the program's again, whether or not the target has run. */
		memset(a->buffer, BLANK, a->size);
	}
	AT(B) {
		if (consumes_receive(opcode))
			check_arrival(opcode, header + length);
		else if (b->options.type == IBV_QPT_UC && length) /* Its completion promises no arrival. */
			WAIT_UNTIL(__atomic_load_n(b->buffer + REMOTE + length - 1, __ATOMIC_ACQUIRE) != BLANK);
		memset(b->buffer + REMOTE - header, BLANK, header);
		CHECK_HOLDS(b, REMOTE, length, seed);
	}
}

void check_traffic(void)
{
	transfer(SEND, 1000);
	if (b->options.type != IBV_QPT_UD)
		transfer(WRITE, 20000);
	if (b->options.type == IBV_QPT_RC)
		transfer(READ, 20000);
}
