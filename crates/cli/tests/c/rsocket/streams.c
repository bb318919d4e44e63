/* The bytes of a stream, and the memory that its ends map for each other. */
#include "sockets.h"

enum { TOTAL = 2 * MIB };

static uint8_t *pattern;

static void *send_in_pieces(void *end)
{
	uint64_t seed = 1;

	for (size_t sent = 0, length; sent < TOTAL; sent += length) {
		length = 1 + draw_below(&seed, draw_below(&seed, 4) ? 100 : 60000);
		length = length < TOTAL - sent ? length : TOTAL - sent;
		CHECK_EQ(rwrite(*(int *)end, pattern + sent, length), length);
	}
	CHECK_OK(rshutdown(*(int *)end, SHUT_WR));
	return NULL;
}

static void *receive_in_pieces(void *end)
{
	uint8_t *bytes = map_blank(2 * TOTAL);
	uint64_t seed = 2;
	ssize_t received = 0, length;

	while ((length = rread(*(int *)end, bytes + received, 1 + draw_below(&seed, 20000))) > 0)
		received += length;
	CHECK_OK(length);
	CHECK_EQ(received, TOTAL);
	CHECK_PATTERN(bytes, TOTAL, 1);
	return NULL;
}

static void exchange_both_ways(void (*prepare)(int))
{
	pthread_t threads[4];
	size_t count = 0;

	fill(pattern = map_blank(TOTAL), TOTAL, 1);
	connect_ends(prepare);
	for (enum side side = A; side <= B; side++) {
		if (!here(side))
			continue;
		CHECK_OK(pthread_create(&threads[count++], NULL, send_in_pieces, side == A ? &end_a : &end_b));
		CHECK_OK(pthread_create(&threads[count++], NULL, receive_in_pieces, side == A ? &end_a : &end_b));
	}
	while (count)
		CHECK_OK(pthread_join(threads[--count], NULL));
}

CASE(carry_both_ways_at_once, EVERYWHERE)
{
	exchange_both_ways(NULL);
}

static void shrink(int fd)
{
	set_option(fd, SOL_SOCKET, SO_SNDBUF, 1);
	set_option(fd, SOL_SOCKET, SO_RCVBUF, 1);
	set_option(fd, SOL_RDMA, RDMA_SQSIZE, 1);
	set_option(fd, SOL_RDMA, RDMA_RQSIZE, 1);
}

static void shrink_all(int fd)
{
	shrink(fd);
	set_option(fd, SOL_RDMA, RDMA_INLINE, 0);
}

CASE(carry_through_the_smallest_queues, BOTH)
{
	exchange_both_ways(shrink_all);
}

CASE(the_end_of_the_send_buffer_cuts_only_one_message, ALONE)
{
	connect_ends(shrink);
	size_t nearly_all = get_option(end_a, SOL_SOCKET, SO_SNDBUF) - 16;

	send_pattern(end_a, nearly_all, 1);
	expect_pattern(end_b, nearly_all, 1);
	await_events(end_a, POLLOUT);
	CHECK_EQ(rsend(end_a, map_blank(1000), 1000, MSG_DONTWAIT), 1000);
}

static void enlarge(int fd)
{
	set_option(fd, SOL_SOCKET, SO_SNDBUF, INT32_MAX);
	set_option(fd, SOL_SOCKET, SO_RCVBUF, INT32_MAX);
	for (int name = RDMA_SQSIZE; name <= RDMA_IOMAPSIZE; name++)
		set_option(fd, SOL_RDMA, name, INT32_MAX);
}

CASE(carry_through_the_largest_queues, "asleep")
{
	exchange_both_ways(enlarge);
}

CASE(small_messages_do_not_wait_for_the_reader, BOTH)
{
	enum { MESSAGES = 5000 };

	connect_ends(NULL);
	AT(A) for (int i = 0; i < MESSAGES; i++)
		CHECK_EQ(rsend(end_a, "", 1, 0), 1);
	AT(B) drain(end_b, MESSAGES);
}

CASE(a_full_stream_pushes_back, BOTH)
{
	size_t *held = shared(sizeof *held);

	connect_ends(NULL);
	AT(A) {
		*held = fill_up(end_a);
		CHECK_THAT(*held, <=, get_option(end_a, SOL_SOCKET, SO_RCVBUF));
	}
	AT(B) drain(end_b, *held);
	AT(A) CHECK_EQ(await_events(end_a, POLLOUT), POLLOUT);
}

CASE(peeking_consumes_nothing, ALONE)
{
	uint8_t bytes[300];

	connect_ends(NULL);
	CHECK_FAILS(rrecv(end_b, bytes, 1, MSG_DONTWAIT | MSG_PEEK), -1, EAGAIN);
	send_pattern(end_a, sizeof bytes, 1);
	CHECK_EQ(rrecv(end_b, bytes, sizeof bytes, MSG_PEEK | MSG_WAITALL), sizeof bytes);
	CHECK_PATTERN(bytes, sizeof bytes, 1);
	CHECK_EQ(rrecv(end_b, NULL, 0, 0), 0);
	expect_pattern(end_b, sizeof bytes, 1);
	CHECK_EQ(events_now(end_b), POLLOUT);
}

CASE(vectors_are_joined_and_split, ALONE)
{
	char first[3], second[20] = "";
	struct iovec out[] = {{"one ", 4}, {NULL, 0}, {"two", 3}};
	struct iovec in[] = {{first, sizeof first}, {NULL, 0}, {second, 11}};
	struct msghdr message = {.msg_iov = out, .msg_iovlen = COUNT(out)};

	connect_ends(NULL);
	CHECK_EQ(rwritev(end_a, out, COUNT(out)), 7);
	CHECK_EQ(rsendmsg(end_a, &message, 0), 7);
	message.msg_iov = in;
	CHECK_EQ(rrecvmsg(end_b, &message, MSG_WAITALL), 14);
	CHECK(!memcmp(first, "one", 3) && !strcmp(second, " twoone two"));
	CHECK_EQ(rwrite(end_a, "abcd", 4), 4);
	CHECK_EQ(rreadv(end_b, in, COUNT(in)), 4);
	CHECK(!memcmp(first, "abc", 3) && *second == 'd');
}

static void allow_two_mappings(int fd)
{
	set_option(fd, SOL_RDMA, RDMA_IOMAPSIZE, 2);
}

CASE(mapped_memory_is_written_in_order_with_the_stream, EVERYWHERE)
{
	enum { LENGTH = MIB, OFFSET = 4096 };
	uint8_t *bytes = map_blank(2 * LENGTH);

	connect_ends(allow_two_mappings);
	AT(B) {
		CHECK_EQ(riomap(end_b, bytes, LENGTH + 1, PROT_WRITE, 0, OFFSET), OFFSET);
		send_pattern(end_b, 1, 1);
	}
	AT(A) {
		expect_pattern(end_a, 1, 1);
		fill(bytes + LENGTH + 1, LENGTH - 1, 2);
		CHECK_EQ(riowrite(end_a, bytes + LENGTH + 1, LENGTH - 1, OFFSET + 1, 0), LENGTH - 1);
		CHECK_FAILS(riowrite(end_a, "x", 1, OFFSET - 1, 0), (size_t)-1, EINVAL);
		send_pattern(end_a, 1, 1);
	}
	AT(B) {
		expect_pattern(end_b, 1, 1);
		CHECK_PATTERN(bytes + 1, LENGTH - 1, 2);
		CHECK(bytes[0] == BLANK && bytes[LENGTH] == BLANK);
		CHECK_OK(riounmap(end_b, bytes, LENGTH + 1));
		send_pattern(end_b, 1, 1);
	}
	AT(A) {
		expect_pattern(end_a, 1, 1);
		CHECK_FAILS(riowrite(end_a, "x", 1, OFFSET, 0), (size_t)-1, EINVAL);
	}
}

CASE(mappings_are_limited, ALONE)
{
	uint8_t *bytes = map_blank(400);

	connect_ends(allow_two_mappings);
	CHECK_EQ(riomap(end_a, bytes, 100, PROT_WRITE, 0, -1), (uintptr_t)bytes);
	CHECK_EQ(riomap(end_a, bytes + 100, 100, PROT_WRITE, 0, 0), 0);
	CHECK_FAILS(riomap(end_a, bytes + 200, 100, PROT_WRITE, 0, 100), -1, ENOMEM);
	CHECK_FAILS(riomap(end_a, bytes + 200, 100, PROT_READ, 0, 100), -1, EINVAL);
	CHECK_EQ(riomap(end_a, bytes + 300, 100, PROT_NONE, 0, -1), (uintptr_t)bytes + 300);
	CHECK_FAILS(riounmap(end_a, bytes, 99), -1, EINVAL);
	CHECK_OK(riounmap(end_a, bytes, 100));
	CHECK_EQ(riomap(end_a, bytes + 200, 100, PROT_WRITE, 0, 100), 100);
}

CASE(options_are_kept_and_inherited, ALONE)
{
	static const int options[][3] = {
		{SOL_SOCKET, SO_REUSEADDR, 1}, {SOL_SOCKET, SO_KEEPALIVE, 1}, {SOL_SOCKET, SO_OOBINLINE, 1},
		{SOL_SOCKET, SO_SNDBUF, 50000}, {SOL_SOCKET, SO_RCVBUF, 60000}, {IPPROTO_IP, IP_TOS, 32},
		{IPPROTO_TCP, TCP_NODELAY, 1}, {IPPROTO_TCP, TCP_MAXSEG, 1000}, {IPPROTO_TCP, TCP_KEEPIDLE, 5},
		{SOL_RDMA, RDMA_SQSIZE, 20}, {SOL_RDMA, RDMA_RQSIZE, 30}, {SOL_RDMA, RDMA_INLINE, 40},
	};
	int listener = open_socket("0.0.0.0", SOCK_STREAM), one = 1;

	for (size_t i = 0; i < COUNT(options); i++)
		set_option(listener, options[i][0], options[i][1], options[i][2]);
	CHECK_OK(rlisten(listener, 1));
	connected_socket("127.0.0.1", port_of(local_address(listener)));
	int fd = DESCRIPTOR(raccept(listener, NULL, NULL));

	for (size_t i = 0; i < COUNT(options); i++)
		CHECK_EQ(get_option(fd, options[i][0], options[i][1]), options[i][2]);
	CHECK_EQ(get_option(fd, SOL_SOCKET, SO_TYPE), SOCK_STREAM);
	CHECK_EQ(get_option(listener, SOL_SOCKET, SO_ACCEPTCONN), 1);
	CHECK_FAILS(rsetsockopt(fd, SOL_RDMA, RDMA_SQSIZE, &one, sizeof one), -1, EINVAL);
	CHECK_FAILS(rsetsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &one, 1), -1, EINVAL);
	CHECK_FAILS(rsetsockopt(fd, SOL_SOCKET, SO_PASSCRED, &one, sizeof one), -1, ENOTSUP);
}
