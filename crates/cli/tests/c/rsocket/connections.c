/* How streams begin and end. */
#include <dirent.h>
#include <stdlib.h>

#include "sockets.h"

enum { PORT = 7471 };

static void check_names(const char *listen_at, const char *connect_to, const char *seen_as)
{
	int listener = listening_socket(listen_at, PORT), client = connected_socket(connect_to, PORT);
	struct address accepted, named;
	int server = DESCRIPTOR(raccept(listener, FROM(accepted)));

	CHECK_ADDRESS(accepted, address(seen_as, port_of(local_address(client))));
	CHECK_ADDRESS(local_address(server), address(seen_as, PORT));
	CHECK_OK(rgetpeername(server, FROM(named)));
	CHECK_ADDRESS(named, accepted);
	CHECK_OK(rgetpeername(client, FROM(named)));
	CHECK_ADDRESS(named, address(connect_to, PORT));
	send_pattern(client, 100, 1);
	expect_pattern(server, 100, 1);
	CHECK_OK(rclose(client) || rclose(server) || rclose(listener));
}

CASE(both_ends_know_both_addresses, "local local+ethernet local+two_devices")
{
	check_names("127.0.0.1", "127.0.0.1", "127.0.0.1");
	check_names("0.0.0.0", "127.0.0.1", "127.0.0.1");
	check_names("::1", "::1", "::1");
	check_names("::", "::1", "::1");
	check_names("::", "127.0.0.1", "::ffff:127.0.0.1");
}

CASE(a_short_address_buffer_gets_the_whole_length, ALONE)
{
	int fd = bound_socket("::1", PORT, SOCK_STREAM);
	uint8_t *bytes = map_blank(64);
	socklen_t len = 4, none = 0;

	CHECK_OK(rgetsockname(fd, (struct sockaddr *)bytes, &len));
	CHECK_EQ(len, sizeof(struct sockaddr_in6));
	CHECK_BLANK(bytes + 4, 60);
	/* This is how librspreload finds the family. */
	CHECK_OK(rgetsockname(fd, NULL, &none));
	CHECK_EQ(none, len);
}

CASE(a_refused_socket_can_try_again, "local local+ethernet")
{
	struct address server = address("127.0.0.1", PORT);
	int fd = open_socket("127.0.0.1", SOCK_STREAM);

	CHECK_FAILS(rconnect(fd, TO(server)), -1, ECONNREFUSED);
	listening_socket("127.0.0.1", PORT);
	CHECK_OK(rconnect(fd, TO(server)));
	CHECK_FAILS(rconnect(fd, TO(server)), -1, EISCONN);
}

CASE(v6_only_refuses_ipv4, ALONE)
{
	struct address any = address("::", PORT), server = address("127.0.0.1", PORT);
	int listener = open_socket("::", SOCK_STREAM);

	set_option(listener, IPPROTO_IPV6, IPV6_V6ONLY, 1);
	CHECK_OK(rbind(listener, TO(any)) || rlisten(listener, 1));
	CHECK_FAILS(rconnect(open_socket("127.0.0.1", SOCK_STREAM), TO(server)), -1, ECONNREFUSED);
	connected_socket("::1", PORT);
}

CASE(connects_without_blocking, ALONE)
{
	struct address server = address("127.0.0.1", PORT);
	int fd = open_socket("127.0.0.1", SOCK_STREAM | SOCK_NONBLOCK);

	CHECK_FAILS(rconnect(fd, TO(server)), -1, EINPROGRESS);
	CHECK(await_events(fd, POLLOUT) & POLLERR);
	CHECK_EQ(get_option(fd, SOL_SOCKET, SO_ERROR), ECONNREFUSED);
	CHECK_OK(get_option(fd, SOL_SOCKET, SO_ERROR));

	int listener = listening_socket("127.0.0.1", PORT);

	CHECK_OK(rfcntl(listener, F_SETFL, O_NONBLOCK));
	CHECK_FAILS(raccept(listener, NULL, NULL), -1, EAGAIN);
	CHECK_FAILS(rconnect(fd, TO(server)), -1, EINPROGRESS);
	CHECK_EQ(await_events(fd, POLLOUT), POLLOUT);
	CHECK_OK(get_option(fd, SOL_SOCKET, SO_ERROR));
	CHECK_EQ(await_events(listener, POLLIN), POLLIN);
	CHECK_OK(rfcntl(DESCRIPTOR(raccept(listener, NULL, NULL)), F_GETFL));
}

CASE(clients_beyond_the_backlog_wait_their_turn, BOTH)
{
	struct address server = address("127.0.0.1", PORT);
	int listener = -1, clients[40];

	AT(B) listener = listening_socket("127.0.0.1", PORT);
	AT(A) for (size_t i = 0; i < COUNT(clients); i++) {
		clients[i] = open_socket("127.0.0.1", SOCK_STREAM | SOCK_NONBLOCK);
		CHECK_FAILS(rconnect(clients[i], TO(server)), -1, EINPROGRESS);
	}
	AT(B) for (size_t i = 0; i < COUNT(clients); i++)
		send_pattern(DESCRIPTOR(raccept(listener, NULL, NULL)), 10, 1);
	AT(A) for (size_t i = 0; i < COUNT(clients); i++) {
		CHECK_EQ(await_events(clients[i], POLLIN), POLLIN);
		expect_pattern(clients[i], 10, 1);
	}
}

CASE(a_client_that_gives_up_disturbs_no_other, ALONE)
{
	struct address server = address("127.0.0.1", PORT);
	int first = open_socket("127.0.0.1", SOCK_STREAM), listener = listening_socket("127.0.0.1", PORT);

	CHECK_OK(rlisten(listener, 0) || rconnect(first, TO(server)));
	int impatient = open_socket("127.0.0.1", SOCK_STREAM | SOCK_NONBLOCK);

	CHECK_FAILS(rconnect(impatient, TO(server)), -1, EINPROGRESS);
	settle();
	CHECK_OK(rclose(impatient));
	settle();
	send_pattern(first, 10, 1);
	expect_pattern(DESCRIPTOR(raccept(listener, NULL, NULL)), 10, 1);
}

CASE(a_port_has_one_owner, BOTH)
{
	struct address local = address("127.0.0.1", PORT);
	int listener = -1;

	AT(B) listener = listening_socket("0.0.0.0", PORT);
	AT(A) {
		CHECK_FAILS(rbind(open_socket("127.0.0.1", SOCK_STREAM), TO(local)), -1, EADDRNOTAVAIL);
		bound_socket("127.0.0.1", PORT, SOCK_DGRAM);
	}
	AT(B) CHECK_OK(rclose(listener));
	AT(A) listening_socket("127.0.0.1", PORT);
}

CASE(half_closing_leaves_the_other_way_open, EVERYWHERE)
{
	char byte;

	connect_ends(NULL);
	AT(A) {
		send_pattern(end_a, 1000, 1);
		CHECK_OK(rshutdown(end_a, SHUT_WR));
		CHECK_FAILS(rsend(end_a, "x", 1, 0), -1, EPIPE);
	}
	AT(B) {
		CHECK_EQ(await_events(end_b, POLLRDHUP), POLLRDHUP);
		expect_pattern(end_b, 1000, 1);
		CHECK_EQ(rrecv(end_b, &byte, 1, 0), 0);
		send_pattern(end_b, 1000, 2);
		CHECK_OK(rclose(end_b));
	}
	AT(A) {
		expect_pattern(end_a, 1000, 2);
		CHECK_EQ(rrecv(end_a, &byte, 1, 0), 0);
		CHECK_EQ(events_now(end_a), POLLIN | POLLOUT | POLLRDHUP | POLLHUP);
	}
}

CASE(data_outlasts_its_sender, EVERYWHERE)
{
	char byte;

	connect_ends(NULL);
	AT(B) {
		send_pattern(end_b, 200 * KIB, 1);
		CHECK_OK(rclose(end_b));
	}
	AT(A) {
		CHECK(await_events(end_a, 0) & POLLHUP);
		expect_pattern(end_a, 200 * KIB, 1);
		CHECK_EQ(rrecv(end_a, &byte, 1, 0), 0);
		CHECK_FAILS(rsend(end_a, "x", 1, 0), -1, EPIPE);
	}
}

static void send_and_exit(void)
{
	send_pattern(connected_socket("127.0.0.1", PORT), 200 * KIB, 1);
}

CASE(exit_ends_a_stream_in_order, "local local+seccomp")
{
	int listener = listening_socket("127.0.0.1", PORT);
	char byte;

	CHECK_OK(wait_status(spawn(send_and_exit)));
	int fd = DESCRIPTOR(raccept(listener, NULL, NULL));

	expect_pattern(fd, 200 * KIB, 1);
	CHECK_EQ(rrecv(fd, &byte, 1, 0), 0);
}

CASE(a_killed_peer_resets_the_stream, "asleep asleep+ethernet")
{
	char byte;

	connect_ends(NULL);
	AT(B) send_pattern(end_b, 10, 1);
	AT(A) {
		await_events(end_a, POLLIN);
		peer_kill();
		expect_pattern(end_a, 10, 1);
		CHECK_FAILS(rrecv(end_a, &byte, 1, 0), -1, ECONNRESET);
		CHECK_FAILS(rsend(end_a, "x", 1, 0), -1, EPIPE);
	}
}

CASE(no_lingering_resets_the_stream, BOTH)
{
	struct linger none = {.l_onoff = 1};
	char byte;

	connect_ends(NULL);
	AT(B) CHECK_OK(rsetsockopt(end_b, SOL_SOCKET, SO_LINGER, &none, sizeof none) || rclose(end_b));
	AT(A) CHECK_FAILS(rrecv(end_a, &byte, 1, 0), -1, ECONNRESET);
}

static void close_inherited(void)
{
	CHECK_FAILS(rsend(end_a, "x", 1, 0), -1, EBADF);
	CHECK_OK(rclose(end_a) || rclose(end_b));
}

CASE(a_forked_child_leaves_the_stream_alone, ALONE)
{
	connect_ends(NULL);
	CHECK_OK(wait_status(spawn(close_inherited)));
	send_pattern(end_a, 10, 1);
	expect_pattern(end_b, 10, 1);
}

static int count_entries(const char *path)
{
	DIR *directory = MUST(opendir(path));
	int count = 0;

	while (readdir(directory))
		count++;
	closedir(directory);
	return count;
}

CASE(closed_streams_leave_no_descriptor_or_thread, ALONE)
{
	enum { SPARE = 4 };
	int before = 0;

	for (int round = 0; round < 100; round++) {
		connect_ends(NULL);
		CHECK_OK(rclose(end_a) || rclose(end_b));
		int held = count_entries("/proc/self/fd") + count_entries("/proc/self/task");

		before = round ? before : held;
		CHECK_THAT(held, <=, before + SPARE);
	}
}

CASE(misuse_is_refused, ALONE)
{
	struct address v4 = address("127.0.0.1", 0), v6 = address("::1", 0);
	int fd = open_socket("127.0.0.1", SOCK_STREAM);
	char byte;

	CHECK_FAILS(rsocket(AF_UNIX, SOCK_STREAM, 0), -1, ENOTSUP);
	CHECK_FAILS(rsocket(AF_INET, SOCK_RAW, 0), -1, ENOTSUP);
	CHECK_FAILS(rsocket(AF_INET, SOCK_STREAM, IPPROTO_UDP), -1, ENOTSUP);
	CHECK_FAILS(rbind(fd, &v4.any, 4), -1, EINVAL);
	CHECK_FAILS(rbind(fd, NULL, v4.len), -1, EFAULT);
	CHECK_FAILS(rbind(fd, TO(v6)), -1, EAFNOSUPPORT);
	CHECK_OK(rbind(fd, TO(v4)));
	CHECK_FAILS(rbind(fd, TO(v4)), -1, EINVAL);
	CHECK_FAILS(raccept(fd, NULL, NULL), -1, EINVAL);
	CHECK_FAILS(rrecv(fd, &byte, 1, 0), -1, ENOTCONN);
	CHECK_FAILS(rsend(fd, NULL, 1, 0), -1, EFAULT);
	CHECK_FAILS(rsend(fd, "x", 1, MSG_OOB), -1, ENOTSUP);
	CHECK_FAILS(rwritev(fd, NULL, -1), -1, EINVAL);
	CHECK_FAILS(rgetpeername(fd, FROM(v4)), -1, ENOTCONN);
	CHECK_FAILS(rshutdown(fd, SHUT_RDWR), -1, ENOTCONN);
	CHECK_OK(rclose(fd));
	CHECK_FAILS(rclose(fd), -1, EBADF);
	CHECK_FAILS(rclose(STDIN_FILENO), -1, EBADF);
	CHECK_FAILS(rread(-1, &byte, 1), -1, EBADF);
}
