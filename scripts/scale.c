/*
 * Measures what many objects and threads cost, with two processes where there is a peer.
 * Each line is a name and a figure. Run it under `softverbs run`.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MUST(call) ({ __auto_type result = (call); if (!result) err(1, "%s", #call); result; })
#define OK(call) MUST(!(call))

static struct ibv_pd *pd;
enum { PAGE = 4096 };

static char buffer[4 * PAGE];

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

static double resident_kib(void)
{
	FILE *file = MUST(fopen("/proc/self/statm", "r"));
	long pages;

	MUST(fscanf(file, "%*d %ld", &pages) == 1);
	fclose(file);
	return pages * (getpagesize() / 1024.0);
}

static void open_device(void)
{
	pd = MUST(ibv_alloc_pd(MUST(ibv_open_device(MUST(ibv_get_device_list(NULL))[0]))));
}

static struct ibv_qp_init_attr sizes(struct ibv_cq *cq)
{
	return (struct ibv_qp_init_attr){.send_cq = cq, .recv_cq = cq, .cap = {128, 128, 1, 1, 0}, .qp_type = IBV_QPT_RC};
}

/* A QP that is connected to itself. */
static struct ibv_qp *loop(struct ibv_cq *cq)
{
	struct ibv_qp_init_attr init = sizes(cq);
	struct ibv_qp *qp = MUST(ibv_create_qp(pd, &init));
	struct ibv_qp_attr attr = {.qp_access_flags = IBV_ACCESS_REMOTE_WRITE, .port_num = 1, .path_mtu = IBV_MTU_4096,
				   .dest_qp_num = qp->qp_num, .ah_attr = {.dlid = 1, .port_num = 1}};
	int masks[] = {
		IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS,
		IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
	};

	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		OK(ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[attr.qp_state - IBV_QPS_INIT]));
	return qp;
}

/* Writes and waits, and returns the nanoseconds that each write took. */
static double write_often(struct ibv_qp *qp, struct ibv_mr *mr, size_t offset, int times)
{
	struct ibv_sge sge = {(uintptr_t)buffer + offset, 8, mr->lkey};
	struct ibv_send_wr *bad, wr = {.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE,
				       .send_flags = IBV_SEND_SIGNALED, .wr.rdma = {sge.addr + 8, mr->rkey}};
	struct ibv_wc wc;
	double start = now();

	for (int i = 0; i < times; i++) {
		OK(ibv_post_send(qp, &wr, &bad));
		while (!ibv_poll_cq(qp->send_cq, 1, &wc))
			;
		OK(wc.status);
	}
	return (now() - start) * 1e9 / times;
}

static struct ibv_mr *register_buffer(void)
{
	return MUST(ibv_reg_mr(pd, buffer, sizeof buffer, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));
}

static void queue_pairs(int count)
{
	open_device();
	struct ibv_cq *cq = MUST(ibv_create_cq(pd->context, 16, NULL, NULL, 0));
	struct ibv_mr *mr = register_buffer();
	struct ibv_qp *qp = loop(cq);
	double resident = resident_kib(), start = now();

	for (int i = 1; i < count; i++)
		write_often(qp = loop(cq), mr, 0, 1);
	if (count > 1) {
		printf("qps_%d_us_each %.2f\n", count, (now() - start) * 1e6 / count);
		printf("qps_%d_KiB_each %.2f\n", count, (resident_kib() - resident) / count);
	}
	printf("qps_%d_write_ns %.0f\n", count, write_often(qp, mr, 0, 500000));
}

static void *write_alone(void *offset)
{
	write_often(loop(MUST(ibv_create_cq(pd->context, 16, NULL, NULL, 0))), register_buffer(), (size_t)offset, 1000000);
	return NULL;
}

static void threads(int count)
{
	pthread_t ids[count];

	open_device();
	double start = now();

	for (size_t i = 0; i < (size_t)count; i++)
		OK(pthread_create(&ids[i], NULL, write_alone, (void *)(i * 2 * PAGE)));
	for (int i = 0; i < count; i++)
		OK(pthread_join(ids[i], NULL));
	printf("threads_%d_million_writes_per_s %.2f\n", count, count / (now() - start));
}

/* The peer of `threads`: two vCPUs may be one core's two halves, which no library can double. */
static void processes(int count)
{
	double start = now();
	int status;

	for (int i = 0; i < count; i++) {
		if (!fork()) {
			open_device();
			write_alone(NULL);
			exit(0);
		}
	}
	for (int i = 0; i < count; i++)
		MUST(wait(&status) > 0 && status == 0);
	printf("processes_%d_million_writes_per_s %.2f\n", count, count / (now() - start));
}

static void gibibyte(int registers)
{
	size_t size = 1 << 30;
	volatile char *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	MUST(bytes != MAP_FAILED);
	open_device();
	double start = now();

	if (registers)
		MUST(ibv_reg_mr(pd, (void *)bytes, size, IBV_ACCESS_LOCAL_WRITE));
	for (size_t at = 0; !registers && at < size; at += getpagesize())
		bytes[at] = 1;
	printf("%s_1GiB_ms %.0f\n", registers ? "register" : "touch", (now() - start) * 1e3);
}

static struct rdma_cm_id *next_event(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;

	OK(rdma_get_cm_event(channel, &event));
	struct rdma_cm_id *id = event->id;

	MUST(event->event == type);
	OK(rdma_ack_cm_event(event));
	return id;
}

static void give_qp(struct rdma_cm_id *id)
{
	static struct ibv_cq *cq;
	struct ibv_qp_init_attr init = sizes(cq = cq ?: MUST(ibv_create_cq(id->verbs, 16, NULL, NULL, 0)));

	OK(rdma_create_qp(id, NULL, &init));
}

static void connections(int count)
{
	struct sockaddr_in address = {AF_INET, htons(18515), {htonl(INADDR_LOOPBACK)}, {0}};
	struct rdma_cm_id *id;
	int turn[2];

	OK(pipe(turn));
	pid_t server = fork();
	struct rdma_event_channel *channel = MUST(rdma_create_event_channel());

	if (!server) {
		OK(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
		OK(rdma_bind_addr(id, (struct sockaddr *)&address) || rdma_listen(id, 1) || write(turn[1], "", 1) != 1);
		for (int i = 0; i < count; i++) {
			give_qp(id = next_event(channel, RDMA_CM_EVENT_CONNECT_REQUEST));
			OK(rdma_accept(id, NULL));
			next_event(channel, RDMA_CM_EVENT_ESTABLISHED);
		}
		exit(0);
	}
	MUST(read(turn[0], buffer, 1) == 1);
	double resident = resident_kib(), start = now();

	for (int i = 0; i < count; i++) {
		OK(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) || rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, 5000));
		OK(rdma_resolve_route(next_event(channel, RDMA_CM_EVENT_ADDR_RESOLVED), 5000));
		give_qp(next_event(channel, RDMA_CM_EVENT_ROUTE_RESOLVED));
		OK(rdma_connect(id, NULL));
		next_event(channel, RDMA_CM_EVENT_ESTABLISHED);
	}
	printf("connections_%d_us_each %.1f\n", count, (now() - start) * 1e6 / count);
	printf("connections_%d_KiB_each %.2f\n", count, (resident_kib() - resident) / count);
	waitpid(server, NULL, 0);
}

/* In a process of its own, so that no measurement inherits the memory of another. */
static void apart(void (*measure)(int), int argument)
{
	int status;
	pid_t child = fork();

	if (!child) {
		measure(argument);
		exit(0);
	}
	MUST(waitpid(child, &status, 0) == child && status == 0);
}

int main(void)
{
	OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){1024, 1024}));
	apart(queue_pairs, 1);
	apart(queue_pairs, 4000);
	apart(queue_pairs, 40000);
	apart(connections, 2000);
	apart(connections, 20000);
	apart(threads, 1);
	apart(threads, 2);
	apart(processes, 2);
	apart(gibibyte, 0);
	apart(gibibyte, 1);
}
