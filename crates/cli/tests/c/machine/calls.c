/* Each call of the C library that is redirected, for one of our paths and for another. */
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "case.h"

#ifdef __x86_64__
#define FIRST_GLIBC "GLIBC_2.2.5"
enum { STAT_LAYOUT = 1 };
#else
#define FIRST_GLIBC "GLIBC_2.17"
enum { STAT_LAYOUT = 0 };
#endif

/* By name, since the headers hide some of these and turn others into their neighbours. */
#define CALL(type, name, ...) ((type (*)())MUST(dlsym(RTLD_DEFAULT, #name)))(__VA_ARGS__)

#define NUMBER(name, ...) CHECK((CALL(int, name, __VA_ARGS__) >= 0 || errno != ENOENT) == exists)
#define POINTER(name, ...) CHECK((CALL(void *, name, __VA_ARGS__) != NULL) == exists)
#define AND_64(check, name, ...) check(name, __VA_ARGS__); check(name##64, __VA_ARGS__)

/* `path` is a link to a directory, or is missing. */
static void try_every_call(const char *path, bool exists)
{
	_Alignas(8) char out[PATH_MAX];

	AND_64(NUMBER, open, path, O_RDONLY);
	AND_64(NUMBER, openat, AT_FDCWD, path, O_RDONLY);
	NUMBER(__open_2, path, O_RDONLY);
	NUMBER(__open64_2, path, O_RDONLY);
	NUMBER(__openat_2, AT_FDCWD, path, O_RDONLY);
	NUMBER(__openat64_2, AT_FDCWD, path, O_RDONLY);
	AND_64(POINTER, fopen, path, "r");
	AND_64(POINTER, freopen, path, "r", tmpfile());

	AND_64(NUMBER, stat, path, out);
	AND_64(NUMBER, lstat, path, out);
	AND_64(NUMBER, fstatat, AT_FDCWD, path, out, 0);
	NUMBER(statx, AT_FDCWD, path, 0, STATX_TYPE, out);
	AND_64(NUMBER, __xstat, STAT_LAYOUT, path, out);
	AND_64(NUMBER, __lxstat, STAT_LAYOUT, path, out);
	AND_64(NUMBER, __fxstatat, STAT_LAYOUT, AT_FDCWD, path, out, 0);

	NUMBER(access, path, R_OK);
	NUMBER(eaccess, path, R_OK);
	NUMBER(euidaccess, path, R_OK);
	NUMBER(faccessat, AT_FDCWD, path, R_OK, 0);
	NUMBER(getxattr, path, "user.none", out, sizeof out);
	NUMBER(lgetxattr, path, "user.none", out, sizeof out);
	NUMBER(listxattr, path, out, sizeof out);
	NUMBER(llistxattr, path, out, sizeof out);

	POINTER(opendir, path);
	AND_64(NUMBER, scandir, path, out, NULL, NULL);
	AND_64(NUMBER, scandirat, AT_FDCWD, path, out, NULL, NULL);
	CHECK_EQ(CALL(int, glob, path, 0, NULL, out), exists ? 0 : GLOB_NOMATCH);
	CHECK_EQ(CALL(int, glob64, path, 0, NULL, out), exists ? 0 : GLOB_NOMATCH);

	NUMBER(readlink, path, out, sizeof out);
	NUMBER(readlinkat, AT_FDCWD, path, out, sizeof out);
	NUMBER(__readlink_chk, path, out, sizeof out, sizeof out);
	NUMBER(__readlinkat_chk, AT_FDCWD, path, out, sizeof out, sizeof out);
	POINTER(realpath, path, out);
	POINTER(__realpath_chk, path, out, sizeof out);
	POINTER(canonicalize_file_name, path);
	NUMBER(chdir, path);
}

CASE(find_our_paths, ALONE)
{
	try_every_call("/sys/class/infiniband/soft0", true);
	CHECK_OK(access("ports/1/state", R_OK));
	try_every_call("//sys/./class/infiniband_verbs//uverbs0", true);
	try_every_call("/sys/class/infiniband/soft1", false);
}

CASE(leave_other_paths_alone, ALONE)
{
	try_every_call("sys/class/infiniband/soft0", false);
	try_every_call("/sys/class/infiniband0", false);
	try_every_call("/proc/self", true);
}

CASE(open_passes_its_mode_on, ALONE)
{
	struct stat status;

	umask(0);
	CHECK_OK(fstat(open("first", O_CREAT | O_WRONLY, 0641), &status));
	CHECK_EQ(status.st_mode, S_IFREG | 0641);
	CHECK_OK(fstat(openat(AT_FDCWD, "second", O_CREAT | O_WRONLY, 0614), &status));
	CHECK_EQ(status.st_mode, S_IFREG | 0614);
}

CASE(bad_paths_fail_as_usual, ALONE)
{
	char endless[2 * PATH_MAX] = "/dev/infiniband";

	CHECK_FAILS(CALL(int, statx, 0, NULL, 0, STATX_TYPE, NULL), -1, EFAULT);
	CHECK_FAILS(CALL(int, open, NULL, O_RDONLY), -1, EFAULT);
	CHECK_FAILS(open("", O_RDONLY), -1, ENOENT);
	memset(strchr(endless, 0), '/', PATH_MAX);
	CHECK_FAILS(open(endless, O_RDONLY), -1, ENAMETOOLONG);
	CHECK_FAILS(opendir(endless), NULL, ENAMETOOLONG);
}

CASE(glob_gives_the_names_that_were_asked_for, "local+two_devices")
{
	glob_t found;

	CHECK_OK(glob("/sys/class/infiniband/*/ports/*", GLOB_MARK, NULL, &found));
	CHECK_EQ(found.gl_pathc, 2);
	CHECK_OK(strcmp(found.gl_pathv[1], "/sys/class/infiniband/soft1/ports/1/"));
}

/* As GNU make 4.2 does: it has its own directory calls, and has never heard of `gl_lstat`. */
CASE(old_programs_get_the_old_glob, ALONE)
{
	__typeof__(glob) *old_glob = MUST(dlvsym(RTLD_DEFAULT, "glob", FIRST_GLIBC));
	glob_t found = {.gl_stat = (void *)stat};

	CHECK_OK(old_glob("/proc/self", GLOB_ALTDIRFUNC, NULL, &found));
	CHECK_OK(old_glob("/dev/infiniband/uverbs*", 0, NULL, &found));
}
