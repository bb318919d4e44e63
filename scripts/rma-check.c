/*
 * Reads and writes between two processes through libfabric's efa provider, and checks every byte.
 *
 *   cc -o rma-check rma-check.c -lfabric && ./rma-check
 */
#include <poll.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_rma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(holds) ((holds) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #holds), exit(1)))

enum { SIZE = 4 << 20 };

struct card {
	char name[64];
	uint64_t address, key;
};

static struct fid_cq *cq;
static int control;

/* Whether a request has completed. Asking is what lets the provider work. */
static int poll_once(void)
{
	struct fi_cq_entry entry;
	ssize_t count = fi_cq_read(cq, &entry, 1);

	CHECK(count == 1 || count == -FI_EAGAIN);
	return count == 1;
}

/* Waits for the other process, and serves it meanwhile. */
static void meet(void)
{
	char byte = 0;

	CHECK(write(control, &byte, 1) == 1);
	while (!poll(&(struct pollfd){.fd = control, .events = POLLIN}, 1, 0))
		CHECK(!poll_once());
	CHECK(read(control, &byte, 1) == 1);
}

#define PERFORM(call)                                                                             \
	do {                                                                                      \
		ssize_t result;                                                                   \
		while ((result = (call)) == -FI_EAGAIN)                                           \
			CHECK(!poll_once());                                                      \
		CHECK(result == 0);                                                               \
		while (!poll_once())                                                              \
			;                                                                         \
	} while (0)

static unsigned char pattern(size_t at, size_t length, int side)
{
	return (at + length + side) % 251;
}

int main(void)
{
	struct fi_info *hints = fi_allocinfo(), *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_ep *ep;
	struct fid_mr *mr;
	struct fi_context2 context;
	struct card own = {0}, other;
	size_t name_length = sizeof own.name;
	unsigned char *local = calloc(2, SIZE), *exposed = local + SIZE;
	fi_addr_t peer;
	int sockets[2], status = 0;

	CHECK(hints && local && !socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
	pid_t child = fork();
	int side = child == 0;

	control = sockets[side];
	close(sockets[!side]);
	hints->caps = FI_MSG | FI_RMA;
	hints->ep_attr->type = FI_EP_RDM;
	hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
	hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	hints->fabric_attr->prov_name = strdup("efa");
	CHECK(!fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
	CHECK(!fi_fabric(info->fabric_attr, &fabric, NULL) && !fi_domain(fabric, info, &domain, NULL));
	CHECK(!fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_CONTEXT}, &cq, NULL));
	CHECK(!fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &av, NULL));
	CHECK(!fi_endpoint(domain, info, &ep, NULL) && !fi_ep_bind(ep, &av->fid, 0));
	CHECK(!fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV) && !fi_enable(ep));
	CHECK(!fi_mr_reg(domain, local, 2 * SIZE, FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE, 0,
			 0, 0, &mr, NULL));

	CHECK(!fi_getname(&ep->fid, own.name, &name_length));
	own.address = (uintptr_t)exposed;
	own.key = fi_mr_key(mr);
	CHECK(write(control, &own, sizeof own) == sizeof own);
	CHECK(recv(control, &other, sizeof other, MSG_WAITALL) == sizeof other);
	CHECK(fi_av_insert(av, other.name, 1, &peer, 0, NULL) == 1);
	meet();

	for (size_t length = 1; length <= SIZE; length = 5 * length + 2) {
		for (size_t at = 0; at < length; at++)
			local[at] = pattern(at, length, side);
		PERFORM(fi_write(ep, local, length, fi_mr_desc(mr), peer, other.address, other.key, &context));
		meet();
		memset(local, 0xff, length);
		PERFORM(fi_read(ep, local, length, fi_mr_desc(mr), peer, other.address, other.key, &context));
		for (size_t at = 0; at < length; at++)
			CHECK(local[at] == pattern(at, length, side) && exposed[at] == pattern(at, length, !side));
		meet();
	}
	CHECK(!fi_close(&ep->fid) && !fi_close(&mr->fid));
	if (child) {
		CHECK(waitpid(child, &status, 0) == child && status == 0);
		puts("all data correct");
	}
	return 0;
}
