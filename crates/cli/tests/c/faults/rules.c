#include "rules.h"

#include <libgen.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Returns the first line that it prints. The launcher lies beside this program. */
static const char *fault(const char *arguments)
{
	static char line[512];
	char *command, *program = MUST(realpath("/proc/self/exe", NULL));

	CHECK(asprintf(&command, "'%s/softverbs' fault %s", dirname(program), arguments) > 0);
	FILE *output = MUST(popen(command, "r"));
	if (!fgets(line, sizeof line, output))
		line[0] = 0;
	CHECK_OK(pclose(output));
	free(command);
	free(program);
	return line;
}

void add_rule(const char *format, ...)
{
	char arguments[256] = "add '";
	va_list values;

	va_start(values, format);
	vsnprintf(arguments + 5, sizeof arguments - 6, format, values);
	va_end(values);
	fault(strcat(arguments, "'"));
}

void clear_rules(void) { fault("clear"); }

unsigned long times_fired(void)
{
	return strtoul(MUST(strstr(fault("list"), " fired")) + strlen(" fired"), NULL, 10);
}

void own_rule(const char *rule) { CHECK_OK(setenv("SOFTVERBS_FAULTS", rule, 1)); }
