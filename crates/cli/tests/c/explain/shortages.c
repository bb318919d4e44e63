/* The process runs out of something that the system limits. */
#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "said.h"

/* Lowers a limit, and returns what it was. */
static rlim_t limit(int resource, rlim_t value)
{
	struct rlimit old;

	CHECK_OK(getrlimit(resource, &old));
	CHECK_OK(setrlimit(resource, &(struct rlimit){value, old.rlim_max}));
	return old.rlim_cur;
}

/* Leaves room for `spare` more, and returns the limit that held before. */
static rlim_t limit_descriptors(int spare)
{
	int lowest_free = open("/dev/null", O_RDONLY);

	CHECK_OK(close(lowest_free));
	return limit(RLIMIT_NOFILE, lowest_free + spare);
}

CASE(descriptors_for_a_channel, ALONE NATIVE)
{
	HEAR();
	rlim_t plenty = limit_descriptors(0);

	CHECK_FAILS(ibv_create_comp_channel(a->context), NULL, EMFILE);
	CHECK_FAILS(rdma_create_event_channel(), NULL, EMFILE);
	limit(RLIMIT_NOFILE, plenty);
	SAID("softverbs: explain*ibv_create_comp_channel failed with EMFILE: *raise `ulimit -n`");
	SAID("softverbs: explain*rdma_create_event_channel failed with EMFILE: *raise `ulimit -n`");
	SAID_LINES(2);
}

static int spare;

static void open_with_few_descriptors(void)
{
	struct ibv_device **devices = MUST(ibv_get_device_list(NULL));

	limit_descriptors(spare);
	exit(ibv_open_device(*devices) ? 0 : errno);
}

CASE(descriptors_at_each_step_of_opening, ALONE " local+ethernet" NATIVE)
{
	listen_in();
	for (int status; (status = wait_status(spawn(open_with_few_descriptors))); spare++) {
		CHECK_EQ(WEXITSTATUS(status), EMFILE);
		SAID("softverbs: *");
		SAID("*: the process has no descriptor left; raise `ulimit -n`");
		forget_what_was_said();
	}
	CHECK_THAT(spare, >, 0);
}

CASE(descriptors_for_a_peer, "asleep" NATIVE)
{
	listen_in();
	OPEN();
	AT(A) {
		rlim_t plenty = limit_descriptors(0);

		end_raise(a, IBV_QPS_RTS);
		limit(RLIMIT_NOFILE, plenty);
		SAID("*cannot exchange data with another process: *check `ulimit -n`*");
	}
}

CASE(a_limit_on_file_sizes, ALONE NATIVE)
{
	struct ibv_device **devices = MUST(ibv_get_device_list(NULL));

	listen_in();
	limit(RLIMIT_FSIZE, MIB);
	CHECK_FAILS(ibv_open_device(*devices), NULL, EFBIG);
	SAID("softverbs: cannot open soft0: *raise `ulimit -f`");
}

CASE(address_space, ALONE NATIVE)
{
	struct ibv_device **devices = MUST(ibv_get_device_list(NULL));

	listen_in();
	rlim_t plenty = limit(RLIMIT_AS, 32 * MIB);

	CHECK_FAILS(ibv_open_device(*devices), NULL, ENOMEM);
	limit(RLIMIT_AS, plenty);
	SAID("softverbs: cannot open soft0: *check `ulimit -v`");
}

CASE(more_than_could_be_pinned, ALONE NATIVE)
{
	size_t length = (size_t)sysconf(_SC_PHYS_PAGES) * getpagesize() * 4;
	void *bytes = mmap(NULL, length, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	CHECK(bytes != MAP_FAILED);
	HEAR();
	CHECK_FAILS(ibv_reg_mr(a->pd, bytes, length, 0), NULL, ENOMEM);
	SAID("*ENOMEM: %zu bytes are more than this machine could pin;*", length);
}
