#include "said.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static const char SAID_FILE[] = "said", OUTPUT_FILE[] = "softverbs-output";

void listen_in(void)
{
	int file = open(SAID_FILE, O_WRONLY | O_CREAT | O_APPEND, 0600);

	CHECK_THAT(file, >=, 0);
	/* Failed checks still reach the user. */
	stderr = MUST(fdopen(dup(STDERR_FILENO), "w"));
	setvbuf(stderr, NULL, _IONBF, 0);
	CHECK_EQ(dup2(file, STDERR_FILENO), STDERR_FILENO);
	CHECK_OK(close(file));
}

static char *read_file(const char *name)
{
	FILE *file = MUST(fopen(name, "r"));
	char *text = NULL;
	size_t size = 0;

	if (getdelim(&text, &size, '\0', file) < 0)
		text[0] = '\0';
	CHECK_OK(fclose(file));
	return text;
}

static int count_matches(const char *text, const char *pattern)
{
	char *copy = MUST(strdup(text)), *rest = copy, *line;
	int count = 0;

	while ((line = strsep(&rest, "\n")))
		count += *line && !fnmatch(pattern, line, 0);
	free(copy);
	return count;
}

#define FORMATTED(format)                                                                         \
	({                                                                                        \
		va_list arguments;                                                                \
		char *result;                                                                     \
		va_start(arguments, format);                                                      \
		CHECK_THAT(vasprintf(&result, format, arguments), >=, 0);                         \
		va_end(arguments);                                                                \
		result;                                                                           \
	})

void said(const char *where, const char *format, ...)
{
	char *pattern = FORMATTED(format);

	for (double deadline = now() + PATIENCE_SECONDS;; sleep_us(5000)) {
		char *text = read_file(SAID_FILE);
		int count = count_matches(text, pattern);

		if (count > 1 || (!count && now() > deadline))
			fail(where, "%d lines match\n%s\nin\n%s", count, pattern, text);
		free(text);
		if (count)
			return;
	}
}

void said_lines(const char *where, int count)
{
	settle();
	char *text = read_file(SAID_FILE);

	if (count_matches(text, "*") != count || count_matches(text, "softverbs: *\\[*\\]: *") != count)
		fail(where, "expected %d lines from softverbs, not\n%s", count, text);
}

void forget_what_was_said(void)
{
	CHECK_OK(truncate(SAID_FILE, 0));
}

struct output softverbs(const char *arguments)
{
	char *self = MUST(realpath("/proc/self/exe", NULL)), *script;

	CHECK_THAT(asprintf(&script, "\"${0%%/*}/softverbs\" %s >%s 2>&1", arguments, OUTPUT_FILE), >, 0);
	pid_t child = fork();

	if (!child)
		_exit(execl("/bin/sh", "sh", "-c", script, self, NULL));
	int status = wait_status(child);

	CHECK(WIFEXITED(status));
	return (struct output){WEXITSTATUS(status), read_file(OUTPUT_FILE)};
}

void shows(const char *where, const char *text, const char *format, ...)
{
	char *pattern = FORMATTED(format);

	if (!count_matches(text, pattern))
		fail(where, "no line matches\n%s\nin\n%s", pattern, text);
}

pid_t pid_of(enum side side)
{
	pid_t *pid = shared(sizeof *pid);

	AT(side) *pid = getpid();
	return *pid;
}
