/* rdma-core's own librspreload, which turns a program's sockets into rsockets. */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/select.h>

#include "sockets.h"

/* Returns once the case `name` has begun again with the library loaded. */
static void restart_with_preload(const char *name)
{
	char *list;
	glob_t found;

	if (strstr(MUST(getenv("LD_PRELOAD")), "librspreload"))
		return;
	if (glob("/usr/lib*/{,*/}rsocket/librspreload.so", GLOB_BRACE, NULL, &found))
		skip("librspreload is not installed");
	CHECK_THAT(asprintf(&list, "%s:%s", *found.gl_pathv, getenv("LD_PRELOAD")), >, 0);
	CHECK_OK(setenv("LD_PRELOAD", list, true));
	CHECK_OK(execl("/proc/self/exe", "rsocket", name, "local", NULL));
}

/* The library falls back to TCP without a word, and that has no such option. */
static void check_is_rsocket(int fd)
{
	int depth;

	CHECK_OK(getsockopt(fd, SOL_RDMA, RDMA_SQSIZE, &depth, &(socklen_t){sizeof depth}));
}

/* Under memcheck, /proc/self/exe is memcheck. */
CASE(carries_the_c_library_s_calls, ALONE NATIVE)
{
	restart_with_preload("preload::carries_the_c_library_s_calls");
	struct address server = address("127.0.0.1", 0);
	int listener = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
	uint8_t *bytes = map_blank(2 * KIB);
	fd_set fds = {0};

	CHECK_OK(bind(listener, TO(server)) || listen(listener, 1) || getsockname(listener, FROM(server)));
	CHECK_OK(connect(client, TO(server)));
	int accepted = DESCRIPTOR(accept(listener, NULL, NULL));

	check_is_rsocket(client);
	check_is_rsocket(accepted);
	fill(bytes, KIB, 1);
	CHECK_EQ(write(client, bytes, KIB), KIB);
	FD_SET(accepted, &fds);
	FD_SET(listener, &fds);
	CHECK_EQ(select(accepted + 1, &fds, NULL, NULL, NULL), 1);
	CHECK_EQ(read(accepted, bytes + KIB, KIB), KIB);
	CHECK_PATTERN(bytes + KIB, KIB, 1);
	CHECK_OK(close(client));
	CHECK_EQ(poll(&(struct pollfd){accepted, POLLIN, 0}, 1, PATIENCE_MS), 1);
	CHECK_EQ(read(accepted, bytes, 1), 0);
}
