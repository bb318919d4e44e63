/* Valgrind and AddressSanitizer see what requests do to memory. These cases are built for each. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "said.h"

#ifdef __SANITIZE_ADDRESS__
#define CHECKER ""
#define REPORT(asan, valgrind) "*" asan "*"

const char *__asan_default_options(void);
const char *__asan_default_options(void)
{
	return "detect_leaks=0";
}
#else
#define CHECKER "valgrind --quiet --fair-sched=yes --error-exitcode=1 --exit-on-first-error=yes "
#define REPORT(asan, valgrind) "*" valgrind "*"
#endif

enum { LENGTH = 100 };

static uint8_t *block;
static volatile uint8_t sink;

/* Registers a block from malloc, and the bytes after it. */
static struct ibv_mr *new_block(struct end *end)
{
	block = MUST(calloc(1, LENGTH));
	return end_expose(end, block, LENGTH + 8, FULL_ACCESS);
}

static struct output check(const char *options, const char *program)
{
	char *words;

	CHECK_THAT(asprintf(&words, "run %s -- " CHECKER "\"$0\" buffers::%s", options, program), >, 0);
	return softverbs(words);
}

static void expect_report(const char *options, const char *program, const char *report, int line)
{
	struct output run = check(options, program);

	SHOWS(run.text, "%s", report);
	if (line)
		SHOWS(run.text, "*buffers.c:%d*", line);
	CHECK_THAT(run.status, !=, 0);
}

CASE(touch_source, NATIVE)
{
	CONNECT();
	POST(a, WRITE, LENGTH, .mr = new_block(a));
	*(volatile uint8_t *)block = 1;
}
enum { SOURCE_LINE = __LINE__ - 2 };

CASE(touch_receive, NATIVE)
{
	CONNECT();
	CHECK_OK(receive_list(b, 1, (struct ibv_sge[]){slice(new_block(b), 0, LENGTH)}, 1));
	PERFORM(a, SUCCESS, SEND, LENGTH);
	sink = block[LENGTH - 1];
}
enum { RECEIVE_LINE = __LINE__ - 2 };

CASE(touch_result, NATIVE)
{
	CONNECT();
	POST(a, FETCH_ADD, 8, .mr = new_block(a), .offset = 16);
	sink = block[16];
}
enum { RESULT_LINE = __LINE__ - 2 };

CASE(buffer_in_flight_is_off_limits, ALONE NATIVE)
{
	const char *report = REPORT("use-after-poison", "buffer that an RDMA request in flight owns");

	expect_report("--strict", "touch_source local", report, SOURCE_LINE);
	expect_report("--strict", "touch_receive local", report, RECEIVE_LINE);
	expect_report("", "touch_result local", report, RESULT_LINE);
}

CASE(send_freed, NATIVE)
{
	CONNECT();
	struct ibv_mr *mr = new_block(a);
	free(block);
	PERFORM(a, SUCCESS, WRITE, LENGTH, .mr = mr);
}

CASE(receive_into_freed, NATIVE)
{
	CONNECT();
	CHECK_OK(receive_list(b, 1, (struct ibv_sge[]){slice(new_block(b), 0, LENGTH)}, 1));
	free(block);
	PERFORM(a, SUCCESS, SEND, 8);
}

CASE(write_past_block, NATIVE)
{
	/* The checker may end the target, which then answers no more. */
	CONNECT(.impatient = true);
	AT(B) new_block(b);
	AT(A) PERFORM(a, SUCCESS, WRITE, LENGTH + 1);
}

CASE(send_past_block, NATIVE)
{
	CONNECT();
	PERFORM(a, SUCCESS, WRITE, LENGTH + 4, .mr = new_block(a));
}

CASE(request_on_unallocated_memory_is_reported, ALONE NATIVE)
{
	const char *freed = REPORT("heap-use-after-free", "inside a block of size 100 free'd");

	expect_report("", "send_freed local", freed, 0);
	expect_report("", "receive_into_freed local", freed, 0);
	expect_report("--strict", "receive_into_freed local", freed, 0);
	expect_report("", "send_past_block local", REPORT("heap-buffer-overflow", "after a block of size 100 alloc'd"), 0);
	expect_report("", "write_past_block asleep", REPORT("heap-buffer-overflow", "after a block of size 100 alloc'd"), 0);
}

CASE(careful, NATIVE)
{
	struct ibv_mr *mr = NULL;

	CONNECT();
	AT(A) mr = MUST(ibv_reg_mr(a->pd, block = MUST(malloc(LENGTH)), LENGTH, FULL_ACCESS));
	/* Each side watches its own memory, and B's reply frees the buffer of an unsignalled write. */
	for (uint8_t round = 1; round <= 10; round++) {
		if (here(A)) {
			memset(block, round, LENGTH);
			POST(a, WRITE, LENGTH, .mr = mr, .unsignalled = true);
			WAIT_UNTIL(__atomic_load_n(a->buffer, __ATOMIC_ACQUIRE) == round);
		} else {
			WAIT_UNTIL(__atomic_load_n(&b->buffer[LENGTH - 1], __ATOMIC_ACQUIRE) == round);
			b->buffer[LENGTH] = round;
			PERFORM(b, SUCCESS, WRITE, 1, .offset = LENGTH);
		}
	}
	/* Requests share a buffer, and one that is flushed or whose QP is gone no longer has it. */
	AT(A) {
		POST(a, READ, LENGTH, .mr = mr, .unsignalled = true);
		PERFORM(a, SUCCESS, WRITE, LENGTH / 2, .mr = mr, .flags = IBV_SEND_FENCE);
		CHECK_EQ(block[0], 10);
		for (int i = 0; i < 2; i++)
			CHECK_OK(receive_list(a, i, (struct ibv_sge[]){slice(mr, 3, LENGTH - 3)}, 1));
		end_destroy_qp(a);
		memset(block, 0, LENGTH);
		CHECK_OK(ibv_dereg_mr(mr));
		free(block);
	}
	pair_close();
}

CASE(correct_program_gets_silence, ALONE NATIVE)
{
	static const char *const options[] = {"", "--strict", "--strict --chaos --seed 1"};

	for (size_t i = 0; i < COUNT(options); i++) {
		struct output run = check(options[i], "careful asleep");

		if (run.status || run.text[0])
			fail(HERE, "with the options '%s', it says\n%s", options[i], run.text);
	}
}
