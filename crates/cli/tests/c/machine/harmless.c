/* The redirect in awkward places. Each case makes its process's first call of some function. */
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "case.h"

#define OURS "/dev/infiniband/uverbs0"
#define OTHER "/dev/null"

static void use_both_paths(void)
{
	struct stat status;

	CHECK_OK(stat(OTHER, &status));
	CHECK_OK(stat(OURS, &status));
	CHECK_OK(close(open(OTHER, O_RDONLY)));
	CHECK_OK(close(open(OURS, O_RDONLY)));
}

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t);
static volatile bool allocator_busy;

/* These stand in for the allocator in every library of the program. */
void *malloc(size_t size)
{
	if (allocator_busy)
		abort();
	return __libc_malloc(size);
}

void *calloc(size_t count, size_t size)
{
	if (allocator_busy)
		abort();
	return __libc_calloc(count, size);
}

CASE(inside_the_allocator, ALONE NATIVE)
{
	allocator_busy = true;
	use_both_paths();
	allocator_busy = false;
}

static int earliest_result = -1;

static void run_earliest(void)
{
	earliest_result = faccessat(AT_FDCWD, OTHER, R_OK, 0);
}

__attribute__((section(".preinit_array"), used)) static void (*earliest)(void) = run_earliest;

CASE(before_any_constructor, ALONE)
{
	CHECK_OK(earliest_result);
}

CASE(errors_that_are_pending_stay, ALONE)
{
	CHECK(!dlopen("libnothing.so", RTLD_NOW));
	errno = EDOM;
	use_both_paths();
	CHECK_EQ(errno, EDOM);
	CHECK(dlerror());
}

static volatile sig_atomic_t handled;

static void on_signal(int number)
{
	use_both_paths();
	handled = number;
}

CASE(in_a_signal_handler, ALONE)
{
	stack_t stack = {.ss_sp = map_blank(SIGSTKSZ), .ss_size = SIGSTKSZ};
	struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_ONSTACK};

	CHECK_OK(sigaltstack(&stack, NULL));
	CHECK_OK(sigaction(SIGUSR1, &action, NULL));
	CHECK_OK(raise(SIGUSR1));
	CHECK_EQ(handled, SIGUSR1);
}

CASE(after_fork, ALONE)
{
	CHECK_OK(wait_status(spawn(use_both_paths)));
}

static void *open_path(void *path)
{
	CHECK_OK(pthread_cancel(pthread_self()));
	open(path, O_RDONLY);
	return NULL;
}

CASE(open_is_a_cancellation_point, ALONE)
{
	char *paths[] = {OTHER, OURS};

	for (size_t index = 0; index < COUNT(paths); index++) {
		pthread_t thread;
		void *result;

		CHECK_OK(pthread_create(&thread, NULL, open_path, paths[index]));
		CHECK_OK(pthread_join(thread, &result));
		CHECK(result == PTHREAD_CANCELED);
	}
}
