#include "paths.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void end_choose(struct end *end, struct source source)
{
	CHECK_OK(ibv_query_port(end->context, source.port, &end->port));
	CHECK_OK(ibv_query_gid(end->context, source.port, source.gid_index, &end->gid));
	end->lid = end->port.lid;
}

int end_step(struct end *end, struct source source, enum ibv_qp_state state)
{
	struct transition step = end_transition(end, state);

	step.attr.port_num = step.attr.ah_attr.port_num = source.port;
	step.attr.ah_attr.grh.sgid_index = source.gid_index;
	/* About 4 ms, since several cases wait for the retries to run out. */
	step.attr.timeout = end->options.impatient ? 10 : step.attr.timeout;
	return ibv_modify_qp(end->qp, &step.attr, step.mask);
}

static void raise_by(struct end *end, struct source source)
{
	for (enum ibv_qp_state state = IBV_QPS_RESET; state <= IBV_QPS_RTS; state++)
		CHECK_OK(end_step(end, source, state));
}

void connect_by(struct source of_a, struct source of_b)
{
	AT(A) end_choose(a, of_a);
	AT(B) end_choose(b, of_b);
	AT(A) raise_by(a, of_a);
	AT(B) raise_by(b, of_b);
}

const char *line_of(const char *format, ...)
{
	static char line[256];
	char path[256];
	va_list values;

	va_start(values, format);
	vsnprintf(path, sizeof path, format, values);
	va_end(values);
	FILE *file = fopen(path, "r");
	if (!file)
		return NULL;
	char *read = fgets(line, sizeof line, file);
	fclose(file);
	line[strcspn(line, "\n")] = 0;
	return read;
}

void passes_under(const char *options, const char *name, const char *peer)
{
	char words[256];

	snprintf(words, sizeof words, "run --isolate %s -- \"$0\" %s %s", options, name, peer);
	struct output run = softverbs(words);
	if (run.status)
		fail(HERE, "%s failed:\n%s", name, run.text);
}
