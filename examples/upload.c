/* A client uploads data into a server's memory with RDMA writes, and the server checks it.
 *
 * This program has three bugs on purpose. docs/walkthrough.md finds and fixes them.
 *
 *     cc -g -o upload examples/upload.c -lrdmacm -libverbs
 *     softverbs run -- ./upload [BYTES]
 */
#include <arpa/inet.h>
#include <err.h>
#include <rdma/rdma_verbs.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) do { if (!(condition)) err(1, "%s", #condition); } while (0)

enum { BLOCK = 1024, MAX_BLOCKS = 64 };

/* Where the client may write. The server sends this over an ordinary socket. */
struct target {
    uint64_t address;
    uint64_t rkey;
};

/* The data is a block of 'a', then a block of 'b', and so on. */
static char letter_at(size_t offset)
{
    return 'a' + offset / BLOCK % 26;
}

static void read_socket(int sock, void *message, ssize_t length)
{
    if (read(sock, message, length) != length)
        errx(1, "the other process has gone");
}

/* Like getaddrinfo() and socket(). A connection gets a queue pair, and a CQ for each direction. */
static struct rdma_cm_id *open_endpoint(const char *port, int flags)
{
    struct rdma_addrinfo hints = { .ai_flags = flags, .ai_port_space = RDMA_PS_TCP }, *address;
    struct ibv_qp_init_attr queues = {
        .cap = { .max_send_wr = MAX_BLOCKS, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1 },
        .sq_sig_all = 1, /* Every request gets a completion. */
    };
    struct rdma_cm_id *id;
    CHECK(rdma_getaddrinfo("127.0.0.1", port, &hints, &address) == 0);
    CHECK(rdma_create_ep(&id, address, NULL, &queues) == 0);
    rdma_freeaddrinfo(address);
    return id;
}

/* Waits for the oldest request that the client has posted. */
static void await_completion(struct rdma_cm_id *id)
{
    struct ibv_wc completion;
    CHECK(rdma_get_send_comp(id, &completion) == 1);
    if (completion.status != IBV_WC_SUCCESS)
        errx(1, "a request failed: %s", ibv_wc_status_str(completion.status));
}

static void server(int sock, size_t size)
{
    struct rdma_cm_id *listener = open_endpoint("0", RAI_PASSIVE), *id;
    CHECK(rdma_listen(listener, 1) == 0);
    char port[8] = "";
    snprintf(port, sizeof port, "%d", ntohs(rdma_get_src_port(listener)));
    CHECK(write(sock, port, sizeof port) == sizeof port);
    CHECK(rdma_get_request(listener, &id) == 0);

    static char data[MAX_BLOCKS * BLOCK];
    struct ibv_mr *region = rdma_reg_write(id, data, size);
    CHECK(region);
    CHECK(rdma_accept(id, NULL) == 0);
    struct target target = { (uintptr_t)data, region->rkey };
    CHECK(write(sock, &target, sizeof target) == sizeof target);

    /* The writes need nothing of the server, so it only waits to hear that they are done. */
    char done;
    read_socket(sock, &done, 1);
    for (size_t i = 0; i < size; i++)
        if (data[i] != letter_at(i))
            errx(1, "the server got wrong data at byte %zu", i);
    printf("the server got all %zu bytes\n", size);
}

static void client(int sock, size_t size)
{
    char port[8];
    read_socket(sock, port, sizeof port);
    struct rdma_cm_id *id = open_endpoint(port, 0);
    CHECK(rdma_connect(id, NULL) == 0);
    struct target target;
    read_socket(sock, &target, sizeof target);

    static char block[BLOCK];
    struct ibv_mr *region = rdma_reg_msgs(id, block, BLOCK);
    CHECK(region);
    for (size_t offset = 0; offset < size; offset += BLOCK) {
        size_t length = BLOCK;
        memset(block, letter_at(offset), length);
        CHECK(rdma_post_write(id, NULL, block, length, region, 0,
                              target.address + offset, target.rkey) == 0);
    }
    for (size_t offset = 0; offset < size; offset += BLOCK)
        await_completion(id);
    CHECK(write(sock, "!", 1) == 1);
}

int main(int argc, char **argv)
{
    size_t size = argc > 1 ? strtoul(argv[1], NULL, 10) : 8 * BLOCK;
    if (size < 1 || size > MAX_BLOCKS * BLOCK)
        errx(2, "the size must be from 1 to %d bytes", MAX_BLOCKS * BLOCK);

    int sockets[2], status;
    CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets) == 0);
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL); /* A client that fails takes the server with it. */
        server(sockets[0], size);
        return 0;
    }
    close(sockets[0]);
    client(sockets[1], size);
    CHECK(wait(&status) == child);
    return status != 0;
}
