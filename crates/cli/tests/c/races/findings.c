/* The races that --strict finds with no luck, and the programs about which it must be silent. */
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "race.h"

#define HEAR_STRICTLY(...) (setenv("SOFTVERBS_STRICT", "1", 1), HEAR(__VA_ARGS__))

static struct end second_qp(void)
{
	static struct end ends[2];

	ends[0] = *a;
	ends[1] = *b;
	for (int i = 0; i < 2; i++) {
		ends[i].other = &ends[!i];
		end_create_qp(&ends[i]);
	}
	for (int i = 0; i < 2; i++)
		end_raise(&ends[i], IBV_QPS_RTS);
	return ends[0];
}

CASE(write_behind_read_needs_fence, ALONE)
{
	struct request read, write;
	struct ibv_send_wr *bad;

	HEAR_STRICTLY();
	PREPARE(&read, a, READ, 64, .id = 1);
	PREPARE(&write, a, WRITE, 8, .id = 2, .offset = 64, .remote_offset = 56);
	int line = __LINE__ + 1;
	CHECK_OK(ibv_post_send(a->qp, &read.wr, &bad));
	CHECK_OK(ibv_post_send(a->qp, &write.wr, &bad));
	SAID("*strict: IBV_WR_RDMA_WRITE (wr_id 2) *same remote bytes*IBV_WR_RDMA_READ (wr_id 1) *IBV_SEND_FENCE*"
	     "(posted in case_write_behind_read_needs_fence at *findings.c:%d, called from *; the earlier one posted in "
	     "case_write_behind_read_needs_fence at *findings.c:%d, called from *)", line + 1, line);
}

CASE(inline_data_of_read_needs_completion, ALONE)
{
	HEAR_STRICTLY();
	POST(a, READ, 8);
	POST(a, WRITE, 8, .remote_offset = 8, .flags = IBV_SEND_FENCE | IBV_SEND_INLINE);
	SAID("*strict: *same local bytes*its inline data is copied at once*");
}

CASE(two_qps_on_the_same_bytes, ALONE)
{
	HEAR_STRICTLY();
	struct end other = second_qp();
	POST(a, WRITE, 64, .id = 1);
	POST(&other, READ, 8, .id = 2, .offset = 64, .remote_offset = 32, .flags = IBV_SEND_FENCE);
	SAID("*strict: IBV_WR_RDMA_READ (wr_id 2) *same remote bytes*different QPs*");
	POST(&other, READ, 8, .id = 3, .offset = 8, .remote_offset = 128);
	SAID("*strict: IBV_WR_RDMA_READ (wr_id 3) *same local bytes*different QPs*");
}

CASE(ordered_requests_are_silent, ALONE)
{
	HEAR_STRICTLY();
	struct end other = second_qp();
	/* One QP keeps these in order. */
	POST(a, WRITE, 64, .unsignalled = true);
	POST(a, WRITE, 64, .unsignalled = true);
	POST(a, READ, 64, .unsignalled = true, .remote_offset = 8);
	POST(a, READ, 64, .unsignalled = true);
	POST(a, WRITE, 8, .unsignalled = true, .offset = 64, .remote_offset = 256, .flags = IBV_SEND_FENCE);
	PERFORM(a, SUCCESS, WRITE, 64);
	/* Atomics commute, reads share, and neighbours do not touch. */
	for (int i = 0; i < 4; i++)
		POST(i % 2 ? a : &other, i < 2 ? FETCH_ADD : READ, 8, .offset = 8 * i, .remote_offset = i < 2 ? 0 : 8);
	for (int i = 0; i < 4; i++)
		EXPECT(a, 0, SUCCESS);
	/* A reply orders an unsignalled request before what follows. */
	RECEIVE(b, 1, 512, 8);
	RECEIVE(a, 2, 512, 8);
	POST(a, WRITE_IMM, 64, .unsignalled = true);
	EXPECT(b, 1, SUCCESS);
	PERFORM(b, SUCCESS, SEND, 0);
	EXPECT(a, 2, SUCCESS);
	PERFORM(&other, SUCCESS, READ, 64);
	end_deregister(a);
	SAID_LINES(0);
}

CASE(deregistration_under_request, ALONE)
{
	HEAR_STRICTLY();
	POST(a, WRITE, 8, .id = 4);
	settle();
	end_deregister(a);
	SAID("*strict: IBV_WR_RDMA_WRITE (wr_id 4) *was deregistered before its completion was polled*(posted in *)");
}

CASE(deregistration_under_receive, ALONE)
{
	HEAR_STRICTLY();
	RECEIVE(a, 1, 0, 8);
	end_deregister(a);
	end_destroy_qp(a);
	SAID_LINES(0);
	RECEIVE(b, 2, 0, 8);
	end_deregister(b);
	CHECK_OK(receive_list(b, 3, NULL, 0));
	SAID("*strict: a receive (wr_id 2) *was deregistered before its completion was polled*");
}

CASE(send_meets_deregistered_receive, ALONE)
{
	HEAR_STRICTLY();
	RECEIVE(b, 2, 0, 8);
	end_deregister(b);
	PERFORM(a, REM_OP_ERR, SEND, 8);
	SAID("*strict: a receive (wr_id 2) *was deregistered before its completion was polled*");
}

/* The first request makes the adapter allocate, and that must not count as allocating the block again. */
CASE(first_request_on_freed_blocks, ALONE NATIVE)
{
	struct ibv_mr *mrs[32];

	HEAR_STRICTLY();
	for (size_t i = 0; i < COUNT(mrs); i++)
		mrs[i] = MUST(ibv_reg_mr(a->pd, MUST(malloc(32 * (i + 1))), 32 * (i + 1), FULL_ACCESS));
	for (size_t i = 0; i < COUNT(mrs); i++)
		free(mrs[i]->addr);
	POST(a, WRITE, 64, .id = 9, .mr = mrs[1]);
	SAID("*strict: IBV_WR_RDMA_WRITE (wr_id 9) *passed to free, and is not allocated again*");
}

static size_t block_size;
static bool is_at_top;

/* A registration cache keeps the region while the block is freed and allocated again. */
static void *use_freed_block(void *unused)
{
	uint8_t *block = MUST(malloc(block_size));
	uintptr_t address = (uintptr_t)block;
	void *volatile guard = is_at_top ? NULL : malloc(block_size);
	struct ibv_mr *mr = MUST(ibv_reg_mr(a->pd, block, block_size, FULL_ACCESS));

	PERFORM(a, SUCCESS, WRITE, block_size, .mr = mr);
	for (int round = 0; round < 20; round++) {
		void *volatile others[64];
		int count = 0;

		free(block);
		while ((uintptr_t)(block = MUST(malloc(block_size))) != address) {
			if (count == COUNT(others))
				skip("malloc does not give the block again");
			others[count++] = block;
		}
		while (count--)
			free(others[count]);
		PERFORM(a, SUCCESS, round % 2 ? WRITE : READ, block_size, .mr = mr);
	}
	SAID_LINES(0);
	free(block);
	POST(a, WRITE, block_size, .id = 9, .mr = mr);
	SAID("*strict: IBV_WR_RDMA_WRITE (wr_id 9) *passed to free, and is not allocated again*(posted in *)");
	free(guard);
	return unused;
}

static void check_freed_block(size_t size, bool at_top, bool on_thread)
{
	pthread_t thread;

	block_size = size;
	is_at_top = at_top;
	HEAR_STRICTLY();
	if (on_thread) {
		CHECK_OK(pthread_create(&thread, NULL, use_freed_block, NULL));
		CHECK_OK(pthread_join(thread, NULL));
	} else {
		use_freed_block(NULL);
	}
}

CASE(tiny_block_is_free, ALONE NATIVE) { check_freed_block(64, false, false); }
CASE(small_block_is_free, ALONE NATIVE) { check_freed_block(1000, false, false); }
CASE(block_is_free, ALONE NATIVE) { check_freed_block(4096, false, false); }
CASE(block_at_top_is_free, ALONE NATIVE) { check_freed_block(60000, true, false); }
CASE(block_of_thread_is_free, ALONE NATIVE) { check_freed_block(60000, true, true); }

CASE(peer_uses_freed_block, "asleep asleep+wire" NATIVE)
{
	static void *volatile block, *volatile guard;

	HEAR_STRICTLY();
	AT(B) {
		end_expose(b, block = MUST(malloc(60000)), 60000, FULL_ACCESS);
		guard = malloc(60000);
		CHECK(guard);
		free(block);
	}
	AT(A) {
		PERFORM(a, SUCCESS, READ, 8, .remote_offset = 59000);
		SAID("*strict: a peer's request used key *passed to free*");
	}
}

static void *wait_in_call(void *end)
{
	struct ibv_cq *cq;
	void *context;

	ibv_get_cq_event(((struct end *)end)->channel, &cq, &context);
	return NULL;
}

static void *wait_in_poll(void *end)
{
	poll(&(struct pollfd){((struct end *)end)->channel->fd, POLLIN, 0}, 1, -1);
	return NULL;
}

static void *wait_in_epoll(void *end)
{
	struct epoll_event event = {.events = EPOLLIN};
	int epoll = epoll_create1(0);

	CHECK_OK(epoll_ctl(epoll, EPOLL_CTL_ADD, ((struct end *)end)->channel->fd, &event));
	epoll_wait(epoll, &event, 1, -1);
	return NULL;
}

static void arm_too_late(void *(*wait)(void *))
{
	pthread_t thread;

	RECEIVE(b, 5, 0, 8);
	PERFORM(a, SUCCESS, SEND, 8);
	CHECK_OK(ibv_req_notify_cq(b->cq, 0));
	CHECK_OK(pthread_create(&thread, NULL, wait, b));
}

CASE(lost_wakeup_is_a_finding, ALONE NATIVE)
{
	HEAR_STRICTLY(.channel = true);
	arm_too_late(wait_in_call);
	SAID("*strict: *event that cannot come: *came before ibv_req_notify_cq*(posted in receive_list at *)");
}

CASE(lost_wakeup_in_poll_is_explained, ALONE NATIVE)
{
	HEAR(.channel = true);
	arm_too_late(wait_in_poll);
	SAID("*]: *event that cannot come: *came before ibv_req_notify_cq*");
}

CASE(lost_wakeup_in_epoll_is_explained, ALONE NATIVE)
{
	HEAR(.channel = true);
	arm_too_late(wait_in_epoll);
	SAID("*]: *event that cannot come: *came before ibv_req_notify_cq*");
}

/* One CQ is drained and waited for, and the other holds a completion that nobody waits for. */
CASE(long_wait_is_silent, ALONE NATIVE)
{
	pthread_t thread;

	HEAR_STRICTLY(.channel = true);
	RECEIVE(b, 5, 0, 8);
	POST(a, SEND, 8);
	EXPECT(b, 5, SUCCESS);
	CHECK_OK(ibv_req_notify_cq(a->cq, 0));
	CHECK_OK(ibv_req_notify_cq(b->cq, 0));
	CHECK_OK(pthread_create(&thread, NULL, wait_in_call, b));
	sleep_us(2000000);
	SAID_LINES(0);
}
