/*
 * Runs a command as a strict container would.
 *
 *   confine [--seccomp] [--undumpable LIBRARY] COMMAND...
 *
 * --seccomp refuses process_vm_readv, process_vm_writev and ptrace. --undumpable preloads the library
 * built from undumpable.c. Both hold for all the command's descendants. The command always starts
 * with the three standard descriptors and no others.
 */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define REFUSE(call)                                                                              \
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##call, 0, 1),                                    \
	BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM)

static int refuse_cross_process_access(void)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		REFUSE(process_vm_readv),
		REFUSE(process_vm_writev),
		REFUSE(ptrace),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};

	return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
}

static int preload(const char *library)
{
	char *list;

	return asprintf(&list, "%s %s", library, getenv("LD_PRELOAD") ?: "") < 0 ||
	       setenv("LD_PRELOAD", list, 1);
}

int main(int argc, char **argv)
{
	closefrom(3);
	for (int i = 1; i < argc; i++) {
		int failed;

		if (!strcmp(argv[i], "--seccomp"))
			failed = refuse_cross_process_access();
		else if (!strcmp(argv[i], "--undumpable") && i + 1 < argc)
			failed = preload(argv[++i]);
		else
			failed = execvp(argv[i], argv + i);
		if (failed) {
			fprintf(stderr, "confine: %s: %m\n", argv[i]);
			return 1;
		}
	}
	fputs("usage: confine [--seccomp] [--undumpable LIBRARY] COMMAND...\n", stderr);
	return 2;
}
