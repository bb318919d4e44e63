#include "footprint.h"

#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "check.h"

static size_t count_matches(const char *pattern)
{
	glob_t matches;

	CHECK_OK(glob(pattern, GLOB_NOSORT, NULL, &matches));
	size_t count = matches.gl_pathc;

	globfree(&matches);
	return count;
}

size_t threads(void)
{
	return count_matches("/proc/self/task/*");
}

size_t descriptors(void)
{
	/* Less the one that reads the list. */
	return count_matches("/proc/self/fd/*") - 1;
}

void check_descriptors(const char *where, size_t expected)
{
	size_t count = descriptors();
	glob_t paths;

	if (count == expected)
		return;
	CHECK_OK(glob("/proc/self/fd/*", 0, NULL, &paths));
	for (size_t i = 0; i < paths.gl_pathc; i++) {
		char target[256] = "";

		if (readlink(paths.gl_pathv[i], target, sizeof target - 1) > 0)
			fprintf(stderr, "%s is %s\n", paths.gl_pathv[i], target);
	}
	fail(where, "%zu descriptors are open, expected %zu", count, expected);
}

size_t shared_mappings(void)
{
	FILE *maps = MUST(fopen("/proc/self/maps", "r"));
	char line[512];
	size_t count = 0;

	while (fgets(line, sizeof line, maps))
		count += strstr(line, "memfd:softverbs") || strstr(line, ".fabric/");
	CHECK_OK(fclose(maps));
	return count;
}
