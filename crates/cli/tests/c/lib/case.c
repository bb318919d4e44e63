#include "case.h"

#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>

static struct test_case *cases, **end_of_cases = &cases;

void add_case(struct test_case *entry)
{
	*end_of_cases = entry;
	end_of_cases = &entry->next;
}

/* `topic::name`, where the topic is the stem of the case's file. */
static const char *full_name(const struct test_case *entry)
{
	static char name[128];
	const char *topic = basename(entry->file);

	snprintf(name, sizeof name, "%.*s::%s", (int)strcspn(topic, "."), topic, entry->name);
	return name;
}

int main(int argc, char **argv)
{
	if (argc == 2 && !strcmp(argv[1], "--list")) {
		for (struct test_case *entry = cases; entry; entry = entry->next)
			printf("%s %s\n", full_name(entry), entry->settings);
		return 0;
	}
	for (struct test_case *entry = cases; entry && argc == 3; entry = entry->next) {
		if (strcmp(argv[1], full_name(entry)))
			continue;
		/* Messages name the process, and Valgrind gives it its own name. */
		CHECK_OK(prctl(PR_SET_NAME, basename(argv[0])));
		peer_start(peer_named(argv[2]));
		entry->run();
		peer_finish();
		return 0;
	}
	fprintf(stderr, "usage: %s --list | CASE PEER\n", argv[0]);
	return 2;
}
