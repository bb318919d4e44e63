/* Memory that a region cannot keep, because it is on demand or its file shrinks, and the program's own faults. */
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "work.h"

enum { SIZE = 512 * KIB, HOLE = SIZE / 2 };

static void expect_error(const struct end *end)
{
	enum ibv_wc_status status = NEXT_COMPLETION(end).status;

	CHECK_THAT(status, !=, IBV_WC_SUCCESS);
	CHECK_THAT(status, !=, IBV_WC_WR_FLUSH_ERR);
	CHECK_THAT(status, !=, IBV_WC_RETRY_EXC_ERR);
}

/* One page only, so that no later mapping is likely to take its place. */
static void unmap_page(struct end *end)
{
	end_deregister(end);
	end->mr = end_expose(end, end->buffer, SIZE, FULL_ACCESS | IBV_ACCESS_ON_DEMAND);
	CHECK_OK(munmap(end->buffer + HOLE, getpagesize()));
}

static void truncate_file(struct end *end)
{
	int file = fileno(MUST(tmpfile()));

	CHECK_OK(ftruncate(file, SIZE));
	CHECK(mmap(end->buffer, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) == end->buffer);
	end_deregister(end);
	end->mr = end_expose(end, end->buffer, SIZE, FULL_ACCESS);
	CHECK_OK(ftruncate(file, HOLE));
}

static void run_into_hole(enum side side, void (*take_away)(struct end *))
{
	static const struct work works[] = {
		{.opcode = WRITE, .length = 8, .offset = HOLE, .remote_offset = HOLE},
		{.opcode = READ, .length = 8, .offset = HOLE, .remote_offset = HOLE},
		{.opcode = SEND, .length = 8, .offset = HOLE},
		{.opcode = FETCH_ADD, .length = 8, .offset = HOLE, .remote_offset = HOLE},
		{.opcode = WRITE, .length = SIZE},
		{.opcode = READ, .length = SIZE},
		{.opcode = SEND, .length = SIZE},
	};

	for (const struct work *work = works; work < works + COUNT(works); work++) {
		CONNECT(.size = SIZE);
		AT(side) take_away(side == A ? a : b);
		AT(B) RECEIVE(b, 1, work->offset, work->length);
		AT(A) {
			CHECK_OK(post(a, *work));
			expect_error(a);
		}
		if (side == B && work->opcode == SEND)
			AT(B) expect_error(b);
		AT(side) end_deregister(side == A ? a : b);
	}
	CONNECT();
	check_traffic();
}

CASE(at_the_target, DATA WIRED NATIVE) { run_into_hole(B, unmap_page); }
CASE(at_the_initiator, DATA WIRED NATIVE) { run_into_hole(A, unmap_page); }
CASE(file_truncated_at_the_target, PAIRED WIRED NATIVE) { run_into_hole(B, truncate_file); }
CASE(file_truncated_at_the_initiator, PAIRED WIRED NATIVE) { run_into_hole(A, truncate_file); }

static sigjmp_buf recovery;
static void *volatile expected_fault;

static void recover(__attribute__((unused)) int signal, siginfo_t *info, __attribute__((unused)) void *context)
{
	CHECK(expected_fault && info->si_addr == expected_fault);
	expected_fault = NULL;
	siglongjmp(recovery, 1);
}

static void install_handler(void)
{
	CHECK_OK(sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = recover, .sa_flags = SA_SIGINFO}, NULL));
}

static void touch_forbidden_page(void)
{
	volatile uint8_t *page = expected_fault = map_blank(1);

	CHECK_OK(mprotect(expected_fault, 1, PROT_NONE));
	*page = 1;
	fail(HERE, "a write to a protected page went through");
}

static void check_handler_runs(void)
{
	for (volatile int i = 0; i < 2; i++)
		if (!sigsetjmp(recovery, 1))
			touch_forbidden_page();
}

CASE(handler_gets_the_faults_of_the_program_alone, PAIRED WIRED NATIVE)
{
	install_handler();
	run_into_hole(A, unmap_page);
	run_into_hole(B, unmap_page);
	check_handler_runs();
}

CASE(handler_installed_later_works, PAIRED WIRED NATIVE)
{
	CONNECT();
	check_traffic();
	install_handler();
	check_traffic();
	check_handler_runs();
}

static void use_the_device(void)
{
	CHECK_OK(setrlimit(RLIMIT_CORE, &(struct rlimit){0}));
	CONNECT();
	check_traffic();
}

static void crash(void)
{
	use_the_device();
	touch_forbidden_page();
}

static void raise_bus_error(void)
{
	use_the_device();
	raise(SIGBUS);
}

CASE(ordinary_crashes_still_end_the_program, ALONE NATIVE)
{
	CHECK_EQ(WTERMSIG(wait_status(spawn(crash))), SIGSEGV);
	CHECK_EQ(WTERMSIG(wait_status(spawn(raise_bus_error))), SIGBUS);
}
