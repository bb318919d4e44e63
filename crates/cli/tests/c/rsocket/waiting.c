/* Waiting for one socket, and for many together with ordinary descriptors. */
#include <dlfcn.h>
#include <signal.h>
#include <sys/epoll.h>

#include "sockets.h"

static int pipe_ends[2], set;

/* Debian 12's headers and library are older than these. */
#define REPOLL(name) ((__typeof__(&epoll_##name))MUST(dlvsym(RTLD_DEFAULT, "repoll_" #name, "RDMACM_1.5")))

static void watch(int operation, int fd, uint32_t events)
{
	CHECK_OK(REPOLL(ctl)(set, operation, fd, &(struct epoll_event){events, {.fd = fd}}));
}

/* The one descriptor that is ready, or -1. */
static int next_ready(int timeout)
{
	struct epoll_event events[4];
	int count = REPOLL(wait)(set, events, COUNT(events), timeout);

	CHECK(count == 0 || count == 1);
	return count ? events[0].data.fd : -1;
}

/* Each of these waits for the pipe or B's end, and returns the one that can be read. */
static void *by_poll(void *)
{
	struct pollfd fds[] = {{pipe_ends[0], POLLIN, 0}, {-1, POLLIN, 0}, {end_b, POLLIN, 0}};

	CHECK_EQ(rpoll(fds, COUNT(fds), -1), 1);
	return fds[0].revents == POLLIN ? pipe_ends : fds[2].revents == POLLIN ? &end_b : NULL;
}

static void *by_select(void *)
{
	fd_set fds = {0};

	FD_SET(pipe_ends[0], &fds);
	FD_SET(end_b, &fds);
	CHECK_EQ(rselect(FD_SETSIZE, &fds, NULL, NULL, NULL), 1);
	return FD_ISSET(pipe_ends[0], &fds) ? pipe_ends : FD_ISSET(end_b, &fds) ? &end_b : NULL;
}

static void *by_epoll(void *)
{
	int fd = next_ready(-1);

	return fd == pipe_ends[0] ? pipe_ends : fd == end_b ? &end_b : NULL;
}

static void *(*const waits_for_many[])(void *) = {by_poll, by_select, by_epoll};

static void prepare(void)
{
	connect_ends(NULL);
	CHECK_OK(pipe(pipe_ends));
	set = DESCRIPTOR(REPOLL(create)(0));
	watch(EPOLL_CTL_ADD, pipe_ends[0], EPOLLIN);
	watch(EPOLL_CTL_ADD, end_b, EPOLLIN);
}

static void *result_of(pthread_t thread)
{
	void *result;

	CHECK_OK(pthread_join(thread, &result));
	return result;
}

CASE(either_kind_of_descriptor_ends_a_sleep, ALONE)
{
	char byte;

	prepare();
	for (size_t i = 0; i < COUNT(waits_for_many); i++) {
		pthread_t thread = start_sleeper(waits_for_many[i]);

		CHECK_EQ(write(pipe_ends[1], "x", 1), 1);
		CHECK(result_of(thread) == pipe_ends);
		CHECK_EQ(read(pipe_ends[0], &byte, 1), 1);

		thread = start_sleeper(waits_for_many[i]);
		send_pattern(end_a, 1, 1);
		CHECK(result_of(thread) == &end_b);
		expect_pattern(end_b, 1, 1);
	}
}

CASE(all_sleepers_are_woken, ALONE)
{
	prepare();
	pthread_t threads[] = {start_sleeper(by_poll), start_sleeper(by_select), start_sleeper(by_epoll)};

	send_pattern(end_a, 1, 1);
	for (size_t i = 0; i < COUNT(threads); i++)
		CHECK(result_of(threads[i]) == &end_b);
}

CASE(timeouts_run_their_length, ALONE)
{
	struct timeval brief = {.tv_usec = 20000};
	fd_set fds = {0};
	char byte;

	prepare();
	FD_SET(end_b, &fds);
	CHECK_OK(rsetsockopt(end_b, SOL_SOCKET, SO_RCVTIMEO, &brief, sizeof brief));
	double start = now();

	CHECK_OK(rpoll(&(struct pollfd){end_b, POLLIN, 0}, 1, 20));
	CHECK_OK(rpoll(NULL, 0, 20));
	CHECK_OK(rselect(end_b + 1, &fds, NULL, NULL, &brief));
	CHECK(!FD_ISSET(end_b, &fds));
	CHECK_EQ(next_ready(20), -1);
	CHECK_FAILS(rrecv(end_b, &byte, 1, 0), -1, EAGAIN);
	CHECK(now() - start >= 0.1);
}

CASE(select_counts_each_set, ALONE)
{
	fd_set to_read = {0}, to_write, exceptions;

	prepare();
	CHECK_OK(rclose(end_a));
	await_events(end_b, 0);
	FD_SET(end_b, &to_read);
	to_write = exceptions = to_read;
	CHECK_OK(rselect(end_b + 1, NULL, NULL, &exceptions, &(struct timeval){.tv_usec = 1000}));
	CHECK_EQ(rselect(end_b + 1, &to_read, &to_write, &exceptions, NULL), 2);
	FD_SET(FD_SETSIZE - 1, &to_read);
	CHECK_FAILS(rselect(FD_SETSIZE, &to_read, NULL, NULL, NULL), -1, EBADF);
	CHECK_FAILS(rselect(-1, NULL, NULL, NULL, NULL), -1, EINVAL);
}

CASE(epoll_follows_its_modes, ALONE)
{
	struct epoll_event event = {0};

	prepare();
	send_pattern(end_a, 1, 1);
	CHECK_EQ(next_ready(PATIENCE_MS), end_b);
	CHECK_EQ(next_ready(0), end_b);

	watch(EPOLL_CTL_MOD, end_b, EPOLLIN | EPOLLET);
	CHECK_EQ(next_ready(0), end_b);
	CHECK_EQ(next_ready(0), -1);
	send_pattern(end_a, 1, 1);
	CHECK_EQ(next_ready(PATIENCE_MS), end_b);

	watch(EPOLL_CTL_MOD, end_b, EPOLLIN | EPOLLONESHOT);
	CHECK_EQ(next_ready(0), end_b);
	send_pattern(end_a, 1, 1);
	CHECK_EQ(next_ready(20), -1);

	CHECK_FAILS(REPOLL(ctl)(set, EPOLL_CTL_ADD, end_b, &event), -1, EEXIST);
	watch(EPOLL_CTL_DEL, end_b, 0);
	CHECK_FAILS(REPOLL(ctl)(set, EPOLL_CTL_DEL, end_b, NULL), -1, ENOENT);
	CHECK_FAILS(REPOLL(wait)(set, &event, 0, 0), -1, EINVAL);

	pthread_t thread = start_sleeper(by_epoll);

	watch(EPOLL_CTL_ADD, end_b, EPOLLIN);
	CHECK(result_of(thread) == &end_b);
	CHECK_OK(rclose(end_b));
	CHECK_EQ(next_ready(0), -1);
	CHECK_OK(rclose(set));
}

/* Returns errno, or null for a byte or the end of the stream. */
static void *by_receiving(void *)
{
	char byte;

	return rrecv(end_b, &byte, 1, 0) < 0 ? (void *)(intptr_t)errno : NULL;
}

static _Atomic int signals;

static void count_signal(int)
{
	signals++;
}

CASE(a_signal_interrupts_unless_it_restarts, ALONE)
{
	struct sigaction action = {.sa_handler = count_signal};
	void *result;

	prepare();
	CHECK_OK(sigaction(SIGUSR1, &action, NULL));
	pthread_t thread = start_sleeper(by_receiving);

	WAIT_UNTIL((pthread_kill(thread, SIGUSR1), !pthread_tryjoin_np(thread, &result)));
	CHECK_EQ((intptr_t)result, EINTR);

	action.sa_flags = SA_RESTART;
	CHECK_OK(sigaction(SIGUSR1, &action, NULL));
	thread = start_sleeper(by_receiving);
	signals = 0;
	CHECK_OK(pthread_kill(thread, SIGUSR1));
	WAIT_UNTIL(signals);
	send_pattern(end_a, 1, 1);
	CHECK(!result_of(thread));
}

CASE(a_sleeper_can_be_cancelled, ALONE)
{
	void *(*const waits[])(void *) = {by_receiving, by_poll, by_select, by_epoll};

	prepare();
	for (size_t i = 0; i < COUNT(waits); i++) {
		pthread_t thread = start_sleeper(waits[i]);

		CHECK_OK(pthread_cancel(thread));
		CHECK(result_of(thread) == PTHREAD_CANCELED);
	}
	send_pattern(end_a, 10, 1);
	expect_pattern(end_b, 10, 1);
}

CASE(shutting_down_or_closing_ends_a_sleep, ALONE)
{
	connect_ends(NULL);
	pthread_t thread = start_sleeper(by_receiving);

	CHECK_OK(rshutdown(end_b, SHUT_RD));
	CHECK(!result_of(thread));

	connect_ends(NULL);
	thread = start_sleeper(by_receiving);
	CHECK_OK(rclose(end_b));
	CHECK_EQ((intptr_t)result_of(thread), EBADF);
}

static void *poll_the_set(void *)
{
	CHECK_EQ(rpoll(&(struct pollfd){set, POLLIN, 0}, 1, -1), 1);
	return NULL;
}

CASE(a_set_is_readable_while_any_member_is_ready, ALONE)
{
	struct epoll_event events[4] = {0};

	prepare();
	int outer = DESCRIPTOR(REPOLL(create)(1));

	CHECK_OK(REPOLL(ctl)(outer, EPOLL_CTL_ADD, set, &(struct epoll_event){EPOLLIN, {.fd = set}}));
	CHECK_FAILS(REPOLL(ctl)(set, EPOLL_CTL_ADD, outer, events), -1, ELOOP);
	CHECK_EQ(REPOLL(wait)(outer, events, COUNT(events), 0), 0);
	pthread_t thread = start_sleeper(poll_the_set);

	send_pattern(end_a, 1, 1);
	CHECK_EQ(REPOLL(wait)(outer, events, COUNT(events), PATIENCE_MS), 1);
	CHECK_OK(pthread_join(thread, NULL));
	CHECK_EQ(write(pipe_ends[1], "", 1), 1);
	for (int i = 0; i < 2; i++)
		CHECK(REPOLL(wait)(outer, events, COUNT(events), 0) == 1 && events[0].data.fd == set);
}
