/* Programs that fork with registered memory. */
#include <string.h>
#include <sys/prctl.h>

#include "work.h"

enum { LENGTH = 20000 };

CASE(needs_no_preparation, ALONE)
{
	CHECK_EQ(ibv_is_fork_initialized(), IBV_FORK_UNNEEDED);
	CHECK_OK(ibv_fork_init());
	CHECK_EQ(ibv_is_fork_initialized(), IBV_FORK_UNNEEDED);
}

static _Atomic bool *parent_overwritten;

static void keep_own_copy(void)
{
	WAIT_UNTIL(*parent_overwritten);
	CHECK_HOLDS(b, 0, LENGTH, 1);
	memset(b->buffer, 0, b->size);
}

CASE(child_has_its_own_copy, DATA)
{
	pid_t child = 0;

	parent_overwritten = shared(sizeof *parent_overwritten);
	CONNECT();
	AT(B) {
		fill(b->buffer, LENGTH, 1);
		child = spawn(keep_own_copy);
	}
	AT(A) {
		fill(a->buffer, LENGTH, 2);
		PERFORM(a, SUCCESS, WRITE, LENGTH);
	}
	AT(B) {
		*parent_overwritten = true;
		CHECK_OK(wait_status(child));
		CHECK_HOLDS(b, 0, LENGTH, 2);
	}
	check_traffic();
}

static void use_the_device_anew(void)
{
	struct end end = {.other = &end};

	end_open(&end, OPTIONS());
	CHECK(end.qpn != a->qpn && end.qpn != b->qpn);
	end_raise(&end, IBV_QPS_RTS);
	fill(end.buffer, LENGTH, 3);
	PERFORM(&end, SUCCESS, WRITE, LENGTH, .remote_offset = LENGTH);
	CHECK_PATTERN(end.buffer + LENGTH, LENGTH, 3);
	end_close(&end);
}

CASE(traffic_goes_on_while_children_open_the_device, APART)
{
	enum { IN_FLIGHT = 32 };

	CONNECT();
	struct end *end = here(A) ? a : b;

	fill(end->buffer, LENGTH, 1);
	for (int round = 0; round < 10; round++) {
		for (int i = 0; i < IN_FLIGHT; i++)
			POST(end, WRITE, LENGTH, .id = i, .remote_offset = LENGTH);
		CHECK_OK(wait_status(spawn(use_the_device_anew)));
		for (int i = 0; i < IN_FLIGHT; i++)
			EXPECT(end, i, SUCCESS);
	}
	meet();
	CHECK_PATTERN(end->buffer + LENGTH, LENGTH, 1);
	check_traffic();
}

CASE(child_connects_to_a_parent_that_used_the_device, ALONE " " CONFINED("local"))
{
	CONNECT();
	check_traffic();
	peer_start(PEER_ASLEEP);
	CONNECT();
	check_traffic();
}

static _Atomic bool *orphan_ready, *orphan_may_go;

static void outlive_the_parent(void)
{
	CHECK_OK(prctl(PR_SET_PDEATHSIG, 0));
	*orphan_ready = true;
	for (int i = 0; i < PATIENCE_SECONDS * 20 && !*orphan_may_go; i++)
		sleep_us(100000);
}

CASE(child_does_not_keep_a_killed_parent_alive, APART)
{
	orphan_may_go = shared(sizeof *orphan_may_go);
	orphan_ready = shared(sizeof *orphan_ready);
	CONNECT(.impatient = true);
	check_traffic();
	AT(B) {
		spawn(outlive_the_parent);
		WAIT_UNTIL(*orphan_ready);
	}
	AT(A) {
		peer_kill();
		PERFORM(a, RETRY_EXC_ERR, SEND, 8);
		*orphan_may_go = true;
	}
}
