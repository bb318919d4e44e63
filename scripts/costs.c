/*
 * Small loops over the public verbs, for scripts/bench. Run it under `softverbs run`.
 *
 *   costs sends COUNT     8-byte RC sends, each with its receive and both completions
 *   costs writes COUNT    a stream of 8-byte writes, of which one in 64 is signalled
 *   costs malloc REGIONS  prints the nanoseconds of a small malloc and its free, beside that many regions
 *   costs poll PEERS      prints the nanoseconds of an empty poll, after traffic with that many processes
 */
#include <err.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MUST(call) ({ __auto_type result = (call); if (!result) err(1, "%s", #call); result; })
#define OK(call) MUST(!(call))

enum { DEPTH = 128, SIGNAL_EVERY = 64, EXCHANGES = 100, BATCHES = 101, BATCH = 10000 };

struct address {
	uint32_t qpn, lid;
};

static struct ibv_pd *pd;
static struct ibv_mr *mr;
static struct {
	_Alignas(128) uint64_t source;
	_Alignas(128) uint64_t target;
} memory;

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

static void open_device(void)
{
	pd = MUST(ibv_alloc_pd(MUST(ibv_open_device(MUST(ibv_get_device_list(NULL))[0]))));
	mr = MUST(ibv_reg_mr(pd, &memory, sizeof memory, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));
}

static struct ibv_cq *create_cq(void)
{
	return MUST(ibv_create_cq(pd->context, 2 * DEPTH, NULL, NULL, 0));
}

static struct ibv_qp *create_qp(struct ibv_cq *cq)
{
	struct ibv_qp_init_attr init = {.send_cq = cq, .recv_cq = cq, .cap = {DEPTH, DEPTH, 1, 1, 0}, .qp_type = IBV_QPT_RC};

	return MUST(ibv_create_qp(pd, &init));
}

static struct address address_of(struct ibv_qp *qp)
{
	struct ibv_port_attr port;

	OK(ibv_query_port(qp->context, 1, &port));
	return (struct address){qp->qp_num, port.lid};
}

static void connect_qp(struct ibv_qp *qp, struct address peer)
{
	struct ibv_qp_attr attr = {.qp_access_flags = IBV_ACCESS_REMOTE_WRITE, .port_num = 1, .path_mtu = IBV_MTU_4096,
				   .dest_qp_num = peer.qpn, .ah_attr = {.dlid = peer.lid, .port_num = 1},
				   .min_rnr_timer = 12, .timeout = 14, .retry_cnt = 7, .rnr_retry = 7};
	int masks[] = {
		IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS,
		IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
	};

	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		OK(ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[attr.qp_state - IBV_QPS_INIT]));
}

static void connect_pair(struct ibv_qp **one, struct ibv_qp **other)
{
	open_device();
	*one = create_qp(create_cq());
	*other = create_qp(create_cq());
	connect_qp(*one, address_of(*other));
	connect_qp(*other, address_of(*one));
}

/* The requests are built once, so that a loop over these has few instructions of its own. */
static void post_receive(struct ibv_qp *qp)
{
	static struct ibv_sge sge = {.length = 8};
	static struct ibv_recv_wr *bad, wr = {.sg_list = &sge, .num_sge = 1};

	sge.addr = (uintptr_t)&memory.target;
	sge.lkey = mr->lkey;
	OK(ibv_post_recv(qp, &wr, &bad));
}

static void post(struct ibv_qp *qp, enum ibv_wr_opcode opcode, unsigned flags)
{
	static struct ibv_sge sge = {.length = 8};
	static struct ibv_send_wr *bad, wr = {.sg_list = &sge, .num_sge = 1};

	sge.addr = (uintptr_t)&memory.source;
	sge.lkey = mr->lkey;
	wr.opcode = opcode;
	wr.send_flags = flags;
	wr.wr.rdma.remote_addr = (uintptr_t)&memory.target;
	wr.wr.rdma.rkey = mr->rkey;
	OK(ibv_post_send(qp, &wr, &bad));
}

static void complete(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	int found;

	while (!(found = ibv_poll_cq(cq, 1, &wc)))
		;
	if (found < 0 || wc.status)
		errx(1, "%s", found < 0 ? "the poll failed" : ibv_wc_status_str(wc.status));
}

static void sends(long count)
{
	struct ibv_qp *sender, *receiver;

	connect_pair(&sender, &receiver);
	while (count--) {
		memory.source++;
		post_receive(receiver);
		post(sender, IBV_WR_SEND, IBV_SEND_SIGNALED);
		complete(receiver->recv_cq);
		complete(sender->send_cq);
		MUST(memory.target == memory.source);
	}
}

static void writes(long count)
{
	struct ibv_qp *writer, *target;

	connect_pair(&writer, &target);
	for (; count > 0; count -= SIGNAL_EVERY) {
		memory.source++;
		for (int i = 1; i < SIGNAL_EVERY; i++)
			post(writer, IBV_WR_RDMA_WRITE, 0);
		post(writer, IBV_WR_RDMA_WRITE, IBV_SEND_SIGNALED);
		complete(writer->send_cq);
		MUST(memory.target == memory.source);
	}
}

/* Connects a new QP to that of the process at the other end of `link`, and sends both ways. */
static void converse(int link, struct ibv_cq *cq)
{
	struct ibv_qp *qp = create_qp(cq);
	struct address address = address_of(qp);
	char ready = 0;

	MUST(write(link, &address, sizeof address) == sizeof address);
	MUST(read(link, &address, sizeof address) == sizeof address);
	connect_qp(qp, address);
	for (int i = 0; i < EXCHANGES; i++)
		post_receive(qp);
	MUST(write(link, &ready, 1) == 1 && read(link, &ready, 1) == 1);
	for (int i = 0; i < EXCHANGES; i++) {
		post(qp, IBV_WR_SEND, IBV_SEND_SIGNALED);
		complete(cq);
		complete(cq);
	}
}

static int ascending(const void *left, const void *right)
{
	return (*(double *)left > *(double *)right) - (*(double *)left < *(double *)right);
}

static void empty_poll(long peers)
{
	int *links = MUST(calloc(peers, sizeof *links)), status;
	double times[BATCHES];
	struct ibv_wc wc;

	for (int i = 0; i < peers; i++) {
		int ends[2];

		OK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends));
		links[i] = ends[0];
		pid_t child = fork();

		MUST(child >= 0);
		if (!child) {
			while (i >= 0)
				close(links[i--]);
			alarm(60);
			open_device();
			converse(ends[1], create_cq());
			/* Asleep until the parent closes its end. */
			exit(read(ends[1], &status, 1) != 0);
		}
		close(ends[1]);
	}
	alarm(60);
	open_device();
	struct ibv_cq *cq = create_cq();

	for (int i = 0; i < peers; i++)
		converse(links[i], cq);
	usleep(100000);
	for (int batch = 0; batch < BATCHES; batch++) {
		double start = now();

		for (int i = 0; i < BATCH; i++)
			OK(ibv_poll_cq(cq, 1, &wc));
		times[batch] = now() - start;
	}
	qsort(times, BATCHES, sizeof *times, ascending);
	printf("empty_poll_%ld %.2f ns\n", peers, times[BATCHES / 2] * 1e9 / BATCH);
	for (int i = 0; i < peers; i++) {
		close(links[i]);
		MUST(wait(&status) > 0 && status == 0);
	}
}

static void allocations(long regions)
{
	double times[BATCHES];

	while (regions--)
		open_device();
	for (int batch = 0; batch < BATCHES; batch++) {
		double start = now();

		for (int i = 0; i < BATCH; i++) {
			void *volatile block = malloc(64 + i % 256);

			free(block);
		}
		times[batch] = now() - start;
	}
	qsort(times, BATCHES, sizeof *times, ascending);
	printf("%.3f\n", times[BATCHES / 2] * 1e9 / BATCH);
}

int main(int argc, char **argv)
{
	long count = argc == 3 ? atol(argv[2]) : -1;

	if (count > 0 && !strcmp(argv[1], "sends"))
		sends(count);
	else if (count > 0 && !strcmp(argv[1], "writes"))
		writes(count);
	else if (count > 0 && !strcmp(argv[1], "poll"))
		empty_poll(count);
	else if (count >= 0 && !strcmp(argv[1], "malloc"))
		allocations(count);
	else
		errx(2, "usage: costs sends|writes|poll|malloc NUMBER");
}
