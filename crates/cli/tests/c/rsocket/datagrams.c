/* Datagram sockets. */
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>

#include "namespace.h"
#include "sockets.h"

enum { PORT = 7174, LARGEST = 4072 };

static void send_datagram(int fd, struct address to, size_t length, unsigned seed)
{
	uint8_t bytes[LARGEST];

	fill(bytes, length, seed);
	CHECK_EQ(rsendto(fd, bytes, length, 0, TO(to)), length);
}

static struct address expect_datagram(int fd, size_t length, unsigned seed)
{
	uint8_t bytes[2 * LARGEST];
	struct address source;

	CHECK_EQ(await_events(fd, POLLIN), POLLIN);
	CHECK_EQ(rrecvfrom(fd, bytes, sizeof bytes, 0, FROM(source)), length);
	CHECK_PATTERN(bytes, length, seed);
	return source;
}

static void check_echo(const char *bind_to, const char *send_to)
{
	static const size_t lengths[] = {0, 1, 100, LARGEST};
	int client = -1, server = -1;

	AT(B) server = bound_socket(bind_to, PORT, SOCK_DGRAM);
	AT(A) {
		client = open_socket(send_to, SOCK_DGRAM);
		for (size_t i = 0; i < COUNT(lengths); i++)
			send_datagram(client, address(send_to, PORT), lengths[i], i);
	}
	AT(B) for (size_t i = 0; i < COUNT(lengths); i++)
		send_datagram(server, expect_datagram(server, lengths[i], i), lengths[i], i + 1);
	AT(A) {
		for (size_t i = 0; i < COUNT(lengths); i++)
			CHECK_ADDRESS(expect_datagram(client, lengths[i], i + 1), address(send_to, PORT));
		CHECK_OK(rclose(client));
	}
	AT(B) CHECK_OK(rclose(server));
}

CASE(keep_their_bounds_and_can_be_answered, EVERYWHERE)
{
	check_echo("127.0.0.1", "127.0.0.1");
	check_echo("0.0.0.0", "127.0.0.1");
	check_echo("::1", "::1");
	check_echo("::", "127.0.0.1");
}

CASE(outnumber_the_receives, BOTH)
{
	int fd = -1;

	AT(B) fd = bound_socket("127.0.0.1", PORT, SOCK_DGRAM);
	int client = here(A) ? open_socket("127.0.0.1", SOCK_DGRAM) : -1;

	for (int round = 0; round < 10; round++) {
		AT(A) for (int i = 0; i < 100; i++)
			send_datagram(client, address("127.0.0.1", PORT), 200, i);
		AT(B) for (int i = 0; i < 100; i++)
			expect_datagram(fd, 200, i);
	}
}

CASE(are_cut_to_the_buffer, ALONE)
{
	int fd = bound_socket("127.0.0.1", PORT, SOCK_DGRAM);
	uint8_t bytes[10];
	struct iovec vector = {bytes, sizeof bytes};
	struct msghdr message = {.msg_iov = &vector, .msg_iovlen = 1};

	send_datagram(fd, local_address(fd), 100, 1);
	CHECK_EQ(rrecv(fd, bytes, sizeof bytes, MSG_PEEK | MSG_TRUNC), 100);
	CHECK_EQ(rrecvmsg(fd, &message, 0), sizeof bytes);
	CHECK_EQ(message.msg_flags, MSG_TRUNC);
	CHECK_PATTERN(bytes, sizeof bytes, 1);
	CHECK_FAILS(rrecv(fd, bytes, sizeof bytes, MSG_DONTWAIT), -1, EAGAIN);
}

CASE(a_connected_socket_hears_only_its_peer, ALONE)
{
	int fd = open_socket("127.0.0.1", SOCK_DGRAM), friend = bound_socket("127.0.0.1", PORT, SOCK_DGRAM);
	int stranger = open_socket("127.0.0.1", SOCK_DGRAM);
	struct address remote = local_address(friend), nobody = {.len = sizeof nobody.any};

	CHECK_OK(rconnect(fd, TO(remote)));
	send_pattern(fd, 10, 1);
	struct address local = expect_datagram(friend, 10, 1);

	send_datagram(stranger, local, 20, 2);
	CHECK_OK(rclose(stranger));
	send_datagram(friend, local, 30, 3);
	expect_datagram(fd, 30, 3);
	CHECK_OK(rconnect(fd, TO(nobody)));
	CHECK_FAILS(rsend(fd, "x", 1, 0), -1, EDESTADDRREQ);
}

CASE(a_connected_socket_learns_that_nobody_is_there, ALONE)
{
	struct address remote = address("127.0.0.1", PORT);
	int fd = open_socket("127.0.0.1", SOCK_DGRAM);
	char byte;

	CHECK_OK(rconnect(fd, TO(remote)));
	send_pattern(fd, 10, 1);
	CHECK_FAILS(rrecv(fd, &byte, 1, 0), -1, ECONNREFUSED);
}

CASE(reach_a_server_that_was_restarted, ALONE)
{
	int client = open_socket("127.0.0.1", SOCK_DGRAM);

	for (int round = 0; round < 2; round++) {
		int server = bound_socket("127.0.0.1", PORT, SOCK_DGRAM);

		WAIT_UNTIL((send_datagram(client, local_address(server), 10, 1), events_now(server) & POLLIN));
		CHECK_OK(rclose(server));
	}
}

CASE(fit_the_interface_under_wire, "local+wire")
{
	enum { FITS = 1000 };
	struct address remote = address("127.0.0.1", PORT);

	enter_user_namespace();
	CHECK_OK(unshare(CLONE_NEWNET));
	int control = DESCRIPTOR(socket(AF_INET, SOCK_DGRAM, 0));

	CHECK_OK(ioctl(control, SIOCSIFMTU, &(struct ifreq){.ifr_name = "lo", .ifr_mtu = 1500}));
	CHECK_OK(ioctl(control, SIOCSIFFLAGS, &(struct ifreq){.ifr_name = "lo", .ifr_flags = IFF_UP}));
	int fd = bound_socket("127.0.0.1", PORT, SOCK_DGRAM);

	CHECK_FAILS(rsendto(fd, map_blank(FITS + 1), FITS + 1, 0, TO(remote)), -1, EMSGSIZE);
	send_datagram(fd, remote, FITS, 1);
	expect_datagram(fd, FITS, 1);
}

CASE(misuse_is_refused, ALONE)
{
	struct address remote = address("127.0.0.1", PORT);
	int fd = open_socket("127.0.0.1", SOCK_DGRAM);

	CHECK_FAILS(rsendto(fd, map_blank(LARGEST + 1), LARGEST + 1, 0, TO(remote)), -1, EMSGSIZE);
	CHECK_FAILS(rlisten(fd, 1), -1, EOPNOTSUPP);
	CHECK_FAILS(raccept(fd, NULL, NULL), -1, EOPNOTSUPP);
	CHECK_FAILS(riowrite(fd, "x", 1, 0, 0), (size_t)-1, EOPNOTSUPP);
}
