/* The process as `softverbs status` shows it, and its children. */
#include "real.h"

CASE(status_lists_the_objects_and_counters, "asleep")
{
	pid_t target = pid_of(B);

	HEAR(.depth = 7, .size = 4096);
	AT(B) RECEIVE(b, 1, 0, 8);
	AT(A) {
		PERFORM(a, SUCCESS, WRITE, 8);
		CHECK(!ibv_create_cq(a->context, 1 << 30, NULL, NULL, 0));
		char *text = softverbs("status").text;

		SHOWS(text, "fabric *: 2 processes");
		SHOWS(text, "  rxe0 *ethernet *10.77.0.2");
		SHOWS(text, "  0x%06x *RC *RTS *rxe0 *0x%06x in %d *0/7 *0/7 *1 *0", a->qpn, b->qpn, target);
		SHOWS(text, "  0x%06x *RC *RTS *0/7 *1/7 *0 *0", b->qpn);
		SHOWS(text, "  0x%06x *MR *%p *4096 *LOCAL_WRITE REMOTE_WRITE*", a->mr->rkey, a->buffer);
		SHOWS(text, "  counters: refused_calls 1");
	}
}

static void use_inherited_and_own(void)
{
	/* Linux refuses a child's commands, but polling makes none. */
	EXPECT(a, 9, SUCCESS);
	CONNECT(EXTENDED);
	check_traffic();
	pair_close();
}

static void check_fork(void)
{
	CONNECT(EXTENDED);
	for (int turn = 0; turn < 3; turn++)
		PERFORM(a, SUCCESS, WRITE, 8);
	POST(a, READ, 8, .id = 9);
	CHECK_OK(wait_status(spawn(use_inherited_and_own)));
	CONNECT();
	check_traffic();
}

CASE(a_child_goes_on_after_fork, ALONE) { check_fork(); }

CASE(the_same_under_strict, ALONE)
{
	STRICT();
	check_fork();
}
