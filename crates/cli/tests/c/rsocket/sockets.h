/* Addresses, a connected pair of stream sockets, and checked transfers. */
#pragma once

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <rdma/rsocket.h>
#include <string.h>
#include <unistd.h>

#include "case.h"

/* B is in the same process, or in another. */
#define BOTH "local asleep"
/* The same and more, for a case that is about the bytes. */
#define EVERYWHERE BOTH " asleep+ethernet asleep+seccomp+undumpable"

enum { PATIENCE_MS = PATIENCE_SECONDS * 1000 };

struct address {
	union {
		struct sockaddr any;
		struct sockaddr_in v4;
		struct sockaddr_in6 v6;
	};
	socklen_t len;
};

/* The pointer and the length that calls take. */
#define TO(address) &(address).any, (address).len
#define FROM(address) &(address).any, ((address).len = sizeof(address).v6, &(address).len)

struct address address(const char *ip, int port);
struct address local_address(int fd);
int port_of(struct address);
void check_address(const char *where, struct address got, struct address expected);
#define CHECK_ADDRESS(got, expected) check_address(HERE, got, expected)

#define DESCRIPTOR(call) ({ int fd_ = (call); fd_ >= 0 ? fd_ : (fail(HERE, "%s failed: %m", #call), -1); })

int open_socket(const char *ip, int type);
int bound_socket(const char *ip, int port, int type);
int listening_socket(const char *ip, int port);
int connected_socket(const char *ip, int port);

int get_option(int fd, int level, int name);
void set_option(int fd, int level, int name, int value);

/* The events that hold now, and those that hold once one of `events` does. */
int events_now(int fd);
int await_events(int fd, short events);

/* A's and B's ends of a stream. `prepare` sees each side's socket before it connects or listens. */
extern int end_a, end_b;
void connect_ends(void (*prepare)(int fd));

/* `length` bytes of the pattern `seed`, in one blocking call. */
void send_pattern(int fd, size_t length, unsigned seed);
void expect_pattern(int fd, size_t length, unsigned seed);
/* Sends until the socket is full, and returns how much that took. */
size_t fill_up(int fd);
void drain(int fd, size_t length);

/* Runs `body` in a thread, and returns when that sleeps in the kernel. */
pthread_t start_sleeper(void *(*body)(void *));
