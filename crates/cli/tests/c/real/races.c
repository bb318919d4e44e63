/* --strict and --chaos on a real adapter. */
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "real.h"

CASE(a_changed_send_buffer, ALONE)
{
	STRICT();
	HEAR(EXTENDED);
	POST(a, WRITE, 64, .id = 3);
	a->buffer[9] ^= 1;
	EXPECT(a, 3, SUCCESS);
	SAID("*strict: a request (wr_id 3) on *was changed before its completion was polled*(posted in *)");
}

CASE(a_reply_into_the_send_buffer_is_no_change, ALONE)
{
	STRICT();
	HEAR();
	fill(b->buffer, 8, 1);
	RECEIVE(a, 1, 0, 8);
	POST(a, WRITE, 8, .id = 2, .remote_offset = 8);
	settle();
	PERFORM(b, SUCCESS, SEND, 8);
	EXPECT(a, 2, SUCCESS);
	EXPECT(a, 1, SUCCESS);
	check_traffic();
	pair_close();
	SAID_LINES(0);
}

CASE(overlapping_requests, ALONE)
{
	STRICT();
	HEAR();
	POST(a, READ, 64, .id = 1);
	POST(a, WRITE, 8, .id = 2, .offset = 64, .remote_offset = 56);
	SAID("*strict: IBV_WR_RDMA_WRITE (wr_id 2) *same remote bytes*IBV_WR_RDMA_READ (wr_id 1) *IBV_SEND_FENCE*");
}

CASE(orphaned_pages, ALONE)
{
	STRICT();
	HEAR();
	fill(a->buffer, 8, 1);
	CHECK(mmap(a->buffer, a->size, PROT_READ | PROT_WRITE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == a->buffer);
	PERFORM(a, SUCCESS, WRITE, 8);
	CHECK_HOLDS(b, 0, 8, 1);
	SAID("*strict: a request used key %#x *mmap released pages of them*", a->mr->lkey);
	SAID_LINES(1);
}

static bool has_said_anything(void)
{
	struct stat file;

	CHECK_OK(fstat(STDERR_FILENO, &file));
	return file.st_size;
}

/* The completion that was polled to find it must still reach the program. */
static void check_lost_wakeup(void)
{
	POST(a, WRITE, 8, .id = 1);
	POST(a, READ, 16, .id = 2, .offset = 16);
	/* Its data comes after both completions. */
	b->buffer[99] = 1;
	POST(a, READ, 1, .offset = 99, .remote_offset = 99, .unsignalled = true);
	WAIT_UNTIL(((volatile uint8_t *)a->buffer)[99] == 1);
	CHECK_OK(ibv_req_notify_cq(a->cq, 0));
	while (!has_said_anything())
		CHECK(!readable(a->channel->fd, 2500));
	SAID("*strict: ibv_get_cq_event waits for an event that cannot come: CQ * came before ibv_req_notify_cq*");
	CHECK_EQ(EXPECT(a, 1, SUCCESS).opcode, IBV_WC_RDMA_WRITE);
	CHECK_EQ(EXPECT(a, 2, SUCCESS).opcode, IBV_WC_RDMA_READ);
	EXPECT_NOTHING(a);
}

CASE(a_lost_wakeup, ALONE)
{
	STRICT();
	HEAR(.channel = true);
	check_lost_wakeup();
}

CASE(a_lost_wakeup_on_an_extended_cq, ALONE)
{
	STRICT();
	HEAR(.channel = true, EXTENDED);
	check_lost_wakeup();
}

CASE(a_long_wait_is_no_finding, ALONE)
{
	STRICT();
	HEAR(.channel = true);
	RECEIVE(a, 1, 0, 8);
	CHECK_OK(ibv_req_notify_cq(a->cq, 0));
	CHECK(!readable(a->channel->fd, 2000));
	PERFORM(b, SUCCESS, SEND, 8);
	CHECK(readable(a->channel->fd, 1000 * PATIENCE_SECONDS));
	SAID_LINES(0);
}

CASE(chaos_keeps_a_correct_program_correct, BOTH)
{
	CHAOS("all");
	CONNECT();
	check_traffic();
}

CASE(chaos_reads_a_buffer_late, ALONE)
{
	bool is_late = false;

	CHAOS("late-read");
	CONNECT(EXTENDED);
	for (int turn = 0; turn < 50 && !is_late; turn++) {
		a->buffer[0] = 1;
		POST(a, WRITE, 1);
		a->buffer[0] = 2;
		EXPECT(a, 0, SUCCESS);
		is_late = b->buffer[0] == 2;
	}
	CHECK(is_late);
}

CASE(chaos_changes_what_a_failed_completion_leaves_open, ALONE)
{
	int misleading = 0;

	CHAOS("failed-wc");
	CONNECT();
	for (int id = 0; id < 20; id++)
		RECEIVE(a, id, 0, 8);
	end_move(a, IBV_QPS_ERR);
	for (int id = 0; id < 20; id++)
		misleading += EXPECT(a, id, WR_FLUSH_ERR).byte_len > 8;
	CHECK_THAT(misleading, >, 5);
}
