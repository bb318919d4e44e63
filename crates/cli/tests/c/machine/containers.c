/* Two containers that have nothing in common but the runtime directory. */
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "namespace.h"
#include "work.h"

#define SETTINGS "local local+ethernet local+seccomp"

static void exchange_data(void)
{
	const char *volume = here(A) ? "volume-a" : "volume-b";

	/* Both are process 1, so a process id that crossed over would lead back here. */
	CHECK_EQ(getpid(), 1);
	CHECK_OK(prctl(PR_SET_PDEATHSIG, SIGKILL));
	CHECK_OK(mkdir(volume, 0700));
	CHECK_OK(mount(MUST(getenv("SOFTVERBS_DIR")), volume, "none", MS_BIND, NULL));
	CHECK_OK(mount("none", getenv("SOFTVERBS_DIR"), "tmpfs", 0, NULL));
	CHECK_OK(mount("none", "/dev/shm", "tmpfs", 0, NULL));
	CHECK_OK(setenv("SOFTVERBS_DIR", volume, true));

	CONNECT(.size = 2 * MIB);
	check_traffic();
	transfer(SEND, MIB);
	transfer(WRITE, MIB);
	transfer(READ, MIB);
	pair_close();
}

static void run_container(void)
{
	CHECK_OK(unshare(CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC));
	pid_t first = fork();

	CHECK_THAT(first, >=, 0);
	if (!first) {
		exchange_data();
		exit(0);
	}
	CHECK_OK(wait_status(first));
}

/* As with Docker. */
CASE(share_a_fabric, SETTINGS)
{
	enter_user_namespace();
	peer_start(PEER_ASLEEP);
	run_container();
}

/* Neither may reach into the memory of the other. */
CASE(share_a_fabric_from_two_user_namespaces, SETTINGS)
{
	peer_start(PEER_ASLEEP);
	enter_user_namespace();
	run_container();
}
