/* What the library costs a process: before its first call, at rest, and after its last. */
#include <fnmatch.h>
#include <ftw.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "footprint.h"
#include "work.h"

static int refuse_file(const char *path, __attribute__((unused)) const struct stat *status, int kind)
{
	/* That one is the launcher's, which holds an isolated fabric for the whole run. */
	if (kind != FTW_D && fnmatch("*/isolated-*.fabric/table", path, 0))
		fail(HERE, "%s exists", path);
	return 0;
}

CASE(nothing_before_the_first_call, ALONE " local+shared_fabric" NATIVE)
{
	struct sigaction action;

	CHECK_EQ(threads(), 1);
	CHECK_DESCRIPTORS(3);
	CHECK_OK(ftw(MUST(getenv("SOFTVERBS_DIR")), refuse_file, 8));
	CHECK_OK(sigaction(SIGSEGV, NULL, &action));
	CHECK(action.sa_handler == SIG_DFL);
}

CASE(nothing_after_the_last_close, "local asleep asleep+shared_fabric" NATIVE)
{
	size_t descriptors_before = descriptors();

	for (int round = 0; round < 3; round++) {
		CONNECT(.channel = true, .srq = true);
		check_traffic();
		pair_close();
		CHECK_DESCRIPTORS(descriptors_before);
		/* A thread stays listed for a moment after it is joined. */
		WAIT_UNTIL(threads() == 1);
	}
}

CASE(no_work_at_rest, "asleep asleep+seccomp+undumpable" NATIVE)
{
	struct rusage before, after;

	CONNECT(.channel = true);
	check_traffic();
	sleep_us(200000);
	CHECK_OK(getrusage(RUSAGE_SELF, &before));
	clock_t start = clock();

	sleep_us(1000000);
	CHECK_THAT(clock() - start, <, CLOCKS_PER_SEC / 100);
	CHECK_OK(getrusage(RUSAGE_SELF, &after));
	CHECK_THAT(after.ru_nvcsw - before.ru_nvcsw, <=, 3);
}

CASE(signals_go_to_the_threads_of_the_program, ALONE NATIVE)
{
	sigset_t signals;

	CONNECT();
	check_traffic();
	sigemptyset(&signals);
	sigaddset(&signals, SIGTERM);
	CHECK_OK(sigprocmask(SIG_BLOCK, &signals, NULL));
	CHECK_OK(kill(getpid(), SIGTERM));
	settle();
	CHECK_EQ(sigwaitinfo(&signals, NULL), SIGTERM);
}
