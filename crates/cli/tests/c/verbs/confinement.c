/* The confined settings do confine, or the cases that run in them would prove nothing. */
#include <sys/prctl.h>
#include <sys/uio.h>
#include <unistd.h>

#include "case.h"

CASE(user_is_not_root, ALONE) { CHECK(geteuid() != 0); }

CASE(cross_process_calls_are_refused, "asleep+seccomp")
{
	char byte = 0;
	struct iovec one = {&byte, 1};

	CHECK_FAILS(process_vm_readv(getpid(), &one, 1, &one, 1, 0), -1, EPERM);
	CHECK_FAILS(process_vm_writev(getpid(), &one, 1, &one, 1, 0), -1, EPERM);
}

CASE(no_process_is_dumpable, "asleep+undumpable") { CHECK_EQ(prctl(PR_GET_DUMPABLE), 0); }
