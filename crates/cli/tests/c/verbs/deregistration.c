/* Once ibv_dereg_mr returns, nothing touches the memory. */
#include <string.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include "work.h"

enum { SIZE = 256 * KIB, IN_FLIGHT = 8, ROUNDS = 24, SECRET = 0xfc };

static const size_t lengths[] = {8, 4 * KIB, SIZE};

/* Keeps requests in flight until one is refused. */
static void stream_until_refused(enum ibv_wr_opcode opcode, size_t length, _Atomic bool *flowing)
{
	enum ibv_wc_status status;

	fill(b->buffer, length, 1);
	for (int i = 0; i < IN_FLIGHT; i++)
		POST(b, opcode, length);
	while ((status = NEXT_COMPLETION(b).status) == IBV_WC_SUCCESS) {
		*flowing = true;
		POST(b, opcode, length);
	}
	CHECK_EQ(status, IBV_WC_REM_ACCESS_ERR);
	for (int i = 1; i < IN_FLIGHT; i++)
		EXPECT(b, 0, WR_FLUSH_ERR);
	CHECK(!memchr(b->buffer, SECRET, length));
}

static void deregister_under(enum ibv_wr_opcode opcode, bool stop_initiator)
{
	uint64_t seed = opcode;

	for (int round = 0; round < ROUNDS; round++) {
		_Atomic bool *flowing = shared(sizeof *flowing);

		CONNECT(.size = SIZE);
		if (here(B)) {
			stream_until_refused(opcode, lengths[round % COUNT(lengths)], flowing);
		} else {
			WAIT_UNTIL(*flowing);
			sleep_us(draw_below(&seed, 1000));
			if (stop_initiator)
				peer_stop();
			end_deregister(a);
			memset(a->buffer, SECRET, SIZE);
			if (stop_initiator)
				peer_resume();
		}
		meet();
		AT(A) check_uniform(HERE, a->buffer, SIZE, SECRET);
		pair_close();
	}
}

CASE(under_writes, APART WIRED) { deregister_under(WRITE, false); }
CASE(under_reads, APART WIRED) { deregister_under(READ, false); }
CASE(under_writes_of_a_stopped_initiator, APART WIRED) { deregister_under(WRITE, true); }
CASE(under_reads_of_a_stopped_initiator, APART WIRED) { deregister_under(READ, true); }

/* The peer's other threads go on running, as under a debugger in non-stop mode. */
CASE(while_a_debugger_holds_one_thread_of_the_initiator, "asleep" NATIVE)
{
	_Atomic pid_t *initiator = shared(sizeof *initiator);
	_Atomic int *writes = shared(sizeof *writes);
	_Atomic bool *done = shared(sizeof *done);
	int status;

	CONNECT();
	AT(B) *initiator = getpid();
	for (; here(B) && !*done; ++*writes)
		PERFORM(b, SUCCESS, WRITE, 4 * KIB);
	if (here(A) && ptrace(PTRACE_SEIZE, *initiator, 0, 0))
		skip("ptrace is refused");
	for (int round = 0; here(A) && round < 100; round++) {
		struct ibv_mr *mr = MUST(ibv_reg_mr(a->pd, a->buffer, KIB, FULL_ACCESS));
		int before = *writes;

		WAIT_UNTIL(*writes > before + 10);
		CHECK_OK(ptrace(PTRACE_INTERRUPT, *initiator, 0, 0));
		CHECK_EQ(waitpid(*initiator, &status, 0), *initiator);
		alarm(PATIENCE_SECONDS);
		CHECK_OK(ibv_dereg_mr(mr));
		alarm(0);
		CHECK_OK(ptrace(round < 99 ? PTRACE_CONT : PTRACE_DETACH, *initiator, 0, 0));
	}
	*done = true;
}

CASE(under_own_reads, DATA WIRED)
{
	for (int round = 0; round < ROUNDS / 4; round++) {
		CONNECT(.size = SIZE);
		AT(A) {
			for (int i = 0; i < IN_FLIGHT; i++)
				POST(a, READ, lengths[round % COUNT(lengths)]);
			end_deregister(a);
			memset(a->buffer, SECRET, SIZE);
			for (int i = 0; i < IN_FLIGHT; i++)
				NEXT_COMPLETION(a);
			check_uniform(HERE, a->buffer, SIZE, SECRET);
		}
		pair_close();
	}
}

CASE(under_a_posted_receive, DATA WIRED)
{
	CONNECT();
	AT(B) {
		RECEIVE(b, 1, 0, KIB);
		end_deregister(b);
	}
	AT(A) {
		fill(a->buffer, KIB, 1);
		PERFORM(a, REM_OP_ERR, SEND, KIB);
	}
	AT(B) {
		EXPECT(b, 1, LOC_PROT_ERR);
		CHECK_UNTOUCHED(b);
	}
}

CASE(under_a_send_that_waits_for_a_receive, PAIRED WIRED)
{
	CONNECT(.size = SIZE);
	AT(A) {
		POST(a, SEND, SIZE);
		EXPECT_NOTHING(a);
		end_deregister(a);
		memset(a->buffer, SECRET, SIZE);
	}
	AT(B) RECEIVE(b, 1, 0, SIZE);
	AT(A) EXPECT(a, 0, LOC_PROT_ERR);
	AT(B) CHECK(!memchr(b->buffer, SECRET, SIZE));
}

CASE(key_that_was_in_use_stops_working, DATA WIRED)
{
	CONNECT();
	check_traffic();
	AT(B) {
		end_deregister(b);
		memset(b->buffer, BLANK, b->size);
	}
	AT(A) {
		fill(a->buffer, KIB, 1);
		PERFORM(a, REM_ACCESS_ERR, WRITE, KIB);
	}
	AT(B) CHECK_UNTOUCHED(b);
}
