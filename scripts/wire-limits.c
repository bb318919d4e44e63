/*
 * What UDP sockets allow for RoCEv2 on this host, with none of a transport's logic. For bench-wire.
 *
 *   wire-limits bandwidth|latency SERVER_ADDRESS SERVER_CORE CLIENT_ADDRESS CLIENT_CORE CLIENT_NETNS
 *
 * Each line is a name, a figure and a unit. Like perftest's, a bandwidth is a mean, and a latency is
 * the median of half a round trip. The sockets are unconnected and forbid fragments, as the ICRC needs.
 * Build it with -march=native; without carry-less multiplication on vectors, it measures no CRC.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/udp.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MUST(call) ({ __auto_type result = (call); if (!result) err(1, "%s", #call); result; })
#define OK(call) MUST(!(call))

enum { BTH = 12, MTU = 4096, ICRC = 4, PACKET = BTH + MTU + ICRC, SMALL = BTH + 8 + ICRC, ACK = BTH + 4 + ICRC };
enum { MESSAGE = 1 << 20, WINDOW = 4 << 20, RUN = 15, RUNS = 40000, ROUND_TRIPS = 50000 };

static bool is_client;
static int input, output;
static struct sockaddr_in peer;
static _Alignas(4096) char memory[MESSAGE], buffer[1 << 16];

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

static void set(int fd, int level, int name, int value)
{
	OK(setsockopt(fd, level, name, &value, sizeof value));
}

static struct sockaddr_in address_of(const char *ip, int port)
{
	return (struct sockaddr_in){AF_INET, htons(port), {inet_addr(ip)}, {0}};
}

static int open_socket(struct sockaddr_in address)
{
	int fd = socket(AF_INET, SOCK_DGRAM, 0);

	OK(bind(fd, (struct sockaddr *)&address, sizeof address));
	set(fd, IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO);
	set(fd, SOL_SOCKET, SO_SNDBUF, 4 << 20);
	set(fd, SOL_SOCKET, SO_RCVBUF, 4 << 20);
	return fd;
}

static void put(const void *bytes, ssize_t len)
{
	MUST(sendto(output, bytes, len, 0, (struct sockaddr *)&peer, sizeof peer) == len);
}

static size_t take(void *bytes, size_t room)
{
	ssize_t len;

	while ((len = recv(input, bytes, room, MSG_DONTWAIT)) < 0)
		MUST(errno == EAGAIN);
	return len;
}

#ifdef __VPCLMULQDQ__
#include <immintrin.h>
#ifdef __AVX512F__
typedef __m512i_u vector;
#define multiply _mm512_clmulepi64_epi128
#else
typedef __m256i_u vector;
#define multiply _mm256_clmulepi64_epi128
#endif

/* The multiplications of a CRC-32, less its last reduction. Their time does not depend on the factor. */
static uint32_t fold(const char *payload)
{
	vector sums[4] = {0}, factor = (vector){0} + 0x104c11db7;

	for (const vector *at = (vector *)payload; at < (vector *)(payload + MTU); at += 4)
#pragma GCC unroll 4
		for (int i = 0; i < 4; i++)
			sums[i] = multiply(sums[i], factor, 0x00) ^ multiply(sums[i], factor, 0x11) ^ at[i];
	return (sums[0] ^ sums[1] ^ sums[2] ^ sums[3])[0];
}
#else
static uint32_t fold(const char *payload) { return !payload; }
#endif

/* Not inlined, since the compiler's own copy of a known length is slower than the C library's. */
static void *(*volatile copy)(void *, const void *, size_t) = memcpy;

static char *place(unsigned run, unsigned packet)
{
	return memory + (run * RUN + packet) % (MESSAGE / MTU) * MTU;
}

/* What each side does to a payload besides passing it to the kernel. */
enum work { NOTHING, CRC, COPY_AND_CRC };

static void send_runs(enum work work, unsigned window)
{
	for (unsigned run = 0, acknowledged = 0; acknowledged < RUNS;) {
		if (run == RUNS || run - acknowledged == window) {
			take(&acknowledged, sizeof acknowledged);
			continue;
		}
		for (int i = 0; work != NOTHING && i < RUN; i++) {
			char *payload = buffer + i * PACKET + BTH;
			uint32_t sum = fold(work == CRC ? payload : copy(payload, place(run, i), MTU));

			memcpy(payload + MTU, &sum, ICRC);
		}
		put(buffer, RUN * PACKET);
		run++;
	}
}

static void take_runs(enum work work, unsigned window)
{
	for (unsigned run = 0; run < RUNS;) {
		MUST(take(buffer, sizeof buffer) == RUN * PACKET);
		for (int i = 0; work != NOTHING && i < RUN; i++) {
			char *payload = buffer + i * PACKET + BTH;
			uint32_t sum = fold(payload);

			OK(memcmp(payload + MTU, &sum, ICRC));
			if (work == COPY_AND_CRC)
				copy(place(run, i), payload, MTU);
		}
		if (++run % ((window + 3) / 4) == 0 || run == RUNS)
			put(&run, sizeof run);
	}
}

static void bandwidth(const char *name, enum work work)
{
	int room;

	OK(getsockopt(input, SOL_SOCKET, SO_RCVBUF, &room, &(socklen_t){sizeof room}));
	unsigned window = (room / 2 < WINDOW ? room / 2 : WINDOW) / (RUN * PACKET) ?: 1;
	double start = now();

	set(output, SOL_UDP, UDP_SEGMENT, PACKET);
	(is_client ? send_runs : take_runs)(work, window);
	if (is_client)
		printf("%s %.3f GB/s\n", name, 1e-9 * RUNS * RUN * MTU / (now() - start));
}

static int ascending(const void *left, const void *right)
{
	return (*(double *)left > *(double *)right) - (*(double *)left < *(double *)right);
}

/* How a message is acknowledged: not at all, by a call of its own, or as a last segment behind the reply. */
enum ack { NONE, SEPARATE, JOINED };

static void latency(const char *name, enum ack ack)
{
	static double times[ROUND_TRIPS];
	size_t len = ack == JOINED ? SMALL + ACK : SMALL;

	set(output, SOL_UDP, UDP_SEGMENT, ack == JOINED ? SMALL : 0);
	for (int i = 0; i < ROUND_TRIPS; i++) {
		double start = now();

		if (is_client)
			put(buffer, len);
		while (take(buffer, sizeof buffer) < SMALL)
			;
		if (ack == SEPARATE)
			put(buffer, ACK);
		if (!is_client)
			put(buffer, len);
		times[i] = now() - start;
	}
	qsort(times, ROUND_TRIPS, sizeof *times, ascending);
	if (is_client)
		printf("%s %.3f us\n", name, times[ROUND_TRIPS / 2] / 2 * 1e6);
}

int main(int argc, char **argv)
{
	int link[2], status;
	cpu_set_t core;

	if (argc != 7 || (strcmp(argv[1], "bandwidth") && strcmp(argv[1], "latency")))
		errx(2, "usage: wire-limits bandwidth|latency ADDRESS CORE CLIENT_ADDRESS CLIENT_CORE CLIENT_NETNS");
	OK(socketpair(AF_UNIX, SOCK_STREAM, 0, link));
	pid_t client = fork();

	MUST(client >= 0);
	is_client = !client;
	close(link[!is_client]);
	alarm(60); /* Nothing is sent again, so a loss would leave both spinning. */
	if (is_client)
		OK(prctl(PR_SET_PDEATHSIG, SIGKILL) || setns(open(argv[6], O_RDONLY), CLONE_NEWNET));
	char **ours = argv + (is_client ? 4 : 2), **theirs = argv + (is_client ? 2 : 4);

	CPU_ZERO(&core);
	CPU_SET(atoi(ours[1]), &core);
	OK(sched_setaffinity(0, sizeof core, &core));
	peer = address_of(theirs[0], 4791);
	input = open_socket(address_of(ours[0], 4791));
	output = open_socket(address_of(ours[0], 0));
	set(input, SOL_UDP, UDP_GRO, 1);
	for (size_t i = 0; i < sizeof memory; i++)
		memory[i] = random();
	MUST(write(link[is_client], "", 1) == 1 && read(link[is_client], buffer, 1) == 1);

	if (!strcmp(argv[1], "latency")) {
		latency("udp_lat", NONE);
		latency("udp_separate_ack_lat", SEPARATE);
		latency("udp_joined_ack_lat", JOINED);
	} else {
		bandwidth("udp_bw", NOTHING);
#ifdef __VPCLMULQDQ__
		bandwidth("udp_crc_bw", CRC);
		bandwidth("udp_copy_crc_bw", COPY_AND_CRC);
#endif
	}
	return !is_client && (wait(&status) < 0 || status);
}
