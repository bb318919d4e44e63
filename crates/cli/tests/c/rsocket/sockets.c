#include "sockets.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>

int end_a, end_b;

struct address address(const char *ip, int port)
{
	struct address v4 = {.v4 = {.sin_family = AF_INET, .sin_port = htons(port)}, .len = sizeof v4.v4};
	struct address v6 = {.v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)}, .len = sizeof v6.v6};

	if (inet_pton(AF_INET, ip, &v4.v4.sin_addr))
		return v4;
	CHECK(inet_pton(AF_INET6, ip, &v6.v6.sin6_addr));
	return v6;
}

struct address local_address(int fd)
{
	struct address local;

	CHECK_OK(rgetsockname(fd, FROM(local)));
	return local;
}

int port_of(struct address address)
{
	return ntohs(address.v4.sin_port);
}

void check_address(const char *where, struct address got, struct address expected)
{
	if (got.len != expected.len || memcmp(&got.any, &expected.any, got.len))
		fail(where, "the addresses differ, with ports %d and %d", port_of(got), port_of(expected));
}

int open_socket(const char *ip, int type)
{
	return DESCRIPTOR(rsocket(address(ip, 0).any.sa_family, type, 0));
}

int bound_socket(const char *ip, int port, int type)
{
	struct address local = address(ip, port);
	int fd = open_socket(ip, type);

	CHECK_OK(rbind(fd, TO(local)));
	return fd;
}

int listening_socket(const char *ip, int port)
{
	int fd = bound_socket(ip, port, SOCK_STREAM);

	CHECK_OK(rlisten(fd, 8));
	return fd;
}

int connected_socket(const char *ip, int port)
{
	struct address remote = address(ip, port);
	int fd = open_socket(ip, SOCK_STREAM);

	CHECK_OK(rconnect(fd, TO(remote)));
	return fd;
}

int get_option(int fd, int level, int name)
{
	int value;
	socklen_t len = sizeof value;

	CHECK_OK(rgetsockopt(fd, level, name, &value, &len));
	CHECK_EQ(len, sizeof value);
	return value;
}

void set_option(int fd, int level, int name, int value)
{
	CHECK_OK(rsetsockopt(fd, level, name, &value, sizeof value));
}

int events_now(int fd)
{
	struct pollfd entry = {.fd = fd, .events = POLLIN | POLLOUT | POLLRDHUP};
	int ready = rpoll(&entry, 1, 0);

	CHECK_EQ(ready, entry.revents != 0);
	return entry.revents;
}

int await_events(int fd, short events)
{
	struct pollfd entry = {.fd = fd, .events = events};

	CHECK_EQ(rpoll(&entry, 1, PATIENCE_MS), 1);
	return entry.revents;
}

void connect_ends(void (*prepare)(int fd))
{
	struct address *server = shared(sizeof *server);
	int listener = -1;

	AT(B) {
		listener = bound_socket("127.0.0.1", 0, SOCK_STREAM);
		if (prepare)
			prepare(listener);
		CHECK_OK(rlisten(listener, 1));
		*server = local_address(listener);
	}
	AT(A) {
		end_a = open_socket("127.0.0.1", SOCK_STREAM);
		if (prepare)
			prepare(end_a);
		CHECK_OK(rconnect(end_a, TO(*server)));
	}
	AT(B) {
		end_b = DESCRIPTOR(raccept(listener, NULL, NULL));
		CHECK_OK(rclose(listener));
		CHECK_EQ(await_events(end_b, POLLOUT), POLLOUT);
	}
}

void send_pattern(int fd, size_t length, unsigned seed)
{
	uint8_t *bytes = MUST(malloc(length));

	fill(bytes, length, seed);
	CHECK_EQ(rsend(fd, bytes, length, 0), length);
	free(bytes);
}

void expect_pattern(int fd, size_t length, unsigned seed)
{
	uint8_t *bytes = MUST(malloc(length));

	CHECK_EQ(rrecv(fd, bytes, length, MSG_WAITALL), length);
	CHECK_PATTERN(bytes, length, seed);
	free(bytes);
}

size_t fill_up(int fd)
{
	static const uint8_t zeros[5000];
	size_t total = 0;

	/* Room comes back while sends complete, until the peer's buffer is full too. */
	for (bool moved = true; moved; settle()) {
		moved = false;
		for (ssize_t sent; (sent = rsend(fd, zeros, sizeof zeros, MSG_DONTWAIT)) > 0; moved = true)
			total += sent;
		CHECK_EQ(errno, EAGAIN);
	}
	return total;
}

void drain(int fd, size_t length)
{
	uint8_t *bytes = MUST(malloc(length));

	CHECK_EQ(rrecv(fd, bytes, length, MSG_WAITALL), length);
	check_uniform(HERE, bytes, length, 0);
	free(bytes);
}

static _Atomic pid_t sleeper_id;

static void *introduce_and_run(void *body)
{
	sleeper_id = gettid();
	return ((void *(*)(void *))body)(NULL);
}

static bool sleeps(pid_t thread)
{
	char path[64], state = 0;

	snprintf(path, sizeof path, "/proc/self/task/%d/stat", thread);
	FILE *file = MUST(fopen(path, "r"));

	CHECK_EQ(fscanf(file, "%*d (%*[^)]) %c", &state), 1);
	fclose(file);
	return state == 'S';
}

pthread_t start_sleeper(void *(*body)(void *))
{
	pthread_t thread;

	sleeper_id = 0;
	CHECK_OK(pthread_create(&thread, NULL, introduce_and_run, body));
	WAIT_UNTIL(sleeper_id && sleeps(sleeper_id));
	return thread;
}
