/* The descriptors of completion channels and of asynchronous events, as event loops see them. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "blocked.h"
#include "work.h"

static int readiness(int descriptor)
{
	struct pollfd entry = {descriptor, POLLIN | POLLOUT, 0};

	CHECK_THAT(poll(&entry, 1, 0), >=, 0);
	return entry.revents;
}

/* Has B's armed CQ take a completion. */
static void notify_b(void)
{
	AT(B) {
		RECEIVE(b, 0, 0, 8);
		CHECK_OK(ibv_req_notify_cq(b->cq, 0));
	}
	AT(A) PERFORM(a, SUCCESS, SEND, 8);
}

static int take_cq_event(void)
{
	struct ibv_cq *cq;

	if (ibv_get_cq_event(b->channel, &cq, &(void *){NULL}))
		return -1;
	ibv_ack_cq_events(cq, 1);
	return 0;
}

/* Has B's SRQ fall below its limit, which is an asynchronous event. */
static void reach_limit_at_b(void)
{
	AT(B) {
		RECEIVE(b, 0, 0, 8);
		RECEIVE(b, 0, 0, 8);
		CHECK_OK(ibv_modify_srq(b->srq, &(struct ibv_srq_attr){.srq_limit = 2}, IBV_SRQ_LIMIT));
	}
	AT(A) PERFORM(a, SUCCESS, SEND, 8);
}

CASE(they_are_never_writable, "local asleep" WIRED)
{
	CONNECT(.channel = true, .srq = true);
	AT(B) CHECK(!readiness(b->channel->fd) && !readiness(b->context->async_fd));
	notify_b();
	reach_limit_at_b();
	AT(B) {
		WAIT_UNTIL(readiness(b->channel->fd) == POLLIN && readiness(b->context->async_fd) == POLLIN);
		CHECK_OK(take_cq_event());
		EXPECT_EVENT(b, SRQ_LIMIT_REACHED);
		CHECK(!readiness(b->channel->fd) && !readiness(b->context->async_fd));
	}
}

static _Atomic int signals;

static void count_signal(__attribute__((unused)) int signal) { signals++; }

static void ask_for_signals(int descriptor)
{
	CHECK_OK(sigaction(SIGIO, &(struct sigaction){.sa_handler = count_signal, .sa_flags = SA_RESTART}, NULL));
	CHECK_OK(fcntl(descriptor, F_SETOWN, getpid()));
	CHECK_OK(fcntl(descriptor, F_SETFL, fcntl(descriptor, F_GETFL) | O_ASYNC));
	CHECK(fcntl(descriptor, F_GETFL) & O_ASYNC);
}

CASE(they_send_sigio_for_each_event_and_for_nothing_else, "local asleep" WIRED)
{
	CONNECT(.channel = true, .srq = true);
	AT(B) {
		ask_for_signals(b->channel->fd);
		ask_for_signals(b->context->async_fd);
	}
	notify_b();
	AT(B) WAIT_UNTIL(signals == 1);
	notify_b();
	AT(B) WAIT_UNTIL(signals == 2);
	reach_limit_at_b();
	AT(B) {
		WAIT_UNTIL(signals == 3);
		EXPECT_EVENT(b, SRQ_LIMIT_REACHED);
		end_close(b);
		settle();
		CHECK_EQ(signals, 3);
	}
}

CASE(each_event_is_an_edge, "local asleep")
{
	int set = epoll_create1(0);
	struct epoll_event event = {.events = EPOLLIN | EPOLLOUT | EPOLLET};

	CONNECT(.channel = true);
	AT(B) {
		CHECK_OK(epoll_ctl(set, EPOLL_CTL_ADD, b->channel->fd, &event));
		CHECK_EQ(epoll_wait(set, &event, 1, 0), 0);
	}
	for (int round = 0; round < 3; round++) {
		notify_b();
		AT(B) CHECK(epoll_wait(set, &event, 1, PATIENCE_SECONDS * 1000) == 1 && event.events == EPOLLIN);
	}
}
