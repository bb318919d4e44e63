#include "namespace.h"

#include <sched.h>
#include <stdio.h>
#include <unistd.h>

#include "check.h"

static void write_file(const char *path, const char *format, unsigned id)
{
	FILE *file = MUST(fopen(path, "w"));

	fprintf(file, format, id, id);
	CHECK_OK(fclose(file));
}

void enter_user_namespace(void)
{
	unsigned user = geteuid(), group = getegid();

	if (unshare(CLONE_NEWUSER))
		skip("an ordinary user cannot make namespaces here");
	write_file("/proc/self/setgroups", "deny", 0);
	write_file("/proc/self/uid_map", "%u %u 1", user);
	write_file("/proc/self/gid_map", "%u %u 1", group);
}
