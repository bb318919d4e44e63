/* --adapter FILE, from the launcher to the programs that it starts. */
#include <stdio.h>
#include <string.h>

#include "model.h"

static void save(const char *text)
{
	FILE *file = MUST(fopen("saved", "w"));

	CHECK_THAT(fputs(text, file), >=, 0);
	CHECK_OK(fclose(file));
}

static char *succeed(const char *arguments)
{
	struct output output = softverbs(arguments);

	if (output.status)
		fail(HERE, "softverbs %s ended with %d:\n%s", arguments, output.status, output.text);
	return output.text;
}

CASE(saved_output_prints_the_same_again, EVERY("local") " local+mlx5+ethernet local+mlx4+ethernet" NATIVE)
{
	char *first = succeed("run --devices 2 -- ibv_devinfo -v");

	SHOWS(first, "*max_qp_wr:*");
	save(first);
	/* There is nothing in it that softverbs cannot provide, so the launcher adds no note. */
	char *second = succeed("run --adapter saved -- ibv_devinfo -v");

	if (strcmp(first, second))
		fail(HERE, "this\n%s\ncame back as\n%s", first, second);
}

static const char PASTED[] = "me@node7:~$ ibv_devinfo -v\r\n"
			     "hca_id: rocep7s0\r\n"
			     "  node_guid: xxxx:xxxx:xxxx:xxxx\r\n"
			     "  vendor_id: 0x14e4\r\n"
			     "  max_qp: 4\r\n"
			     "  max_cq: 16777216\r\n"
			     "    port: 1\r\n"
			     "      active_mtu: 2048 (4)\r\n"
			     "      link_layer: Ethernet\r\n"
			     "      GID[  1]: fe80::xxxx:xxxx, RoCE v2\r\n"
			     "      GID[  7]: ::ffff:192.0.2.7, RoCE v2\r\n";

CASE(its_limits_are_enforced, ALONE NATIVE)
{
	save(PASTED);
	char *shown = succeed("run --adapter saved -- ibv_devinfo -v");

	SHOWS(shown, "*active_mtu:*2048*");
	SHOWS(shown, "*GID?  7?:*::ffff:127.*, RoCE v2");
	CHECK(!strstr(shown, "GID[  3]"));
	/* It makes its QPs before it looks for a server. */
	struct output output = softverbs("run --adapter saved -- ibv_srq_pingpong -q 5 127.0.0.1");

	CHECK(output.status);
	SHOWS(output.text, "*on bnxt_re (*), the limit of 4 queue pairs*");
	SHOWS(output.text, "Couldn't create QP?4?");
}

CASE(what_is_not_provided_is_listed_once, ALONE NATIVE)
{
	static const char *const commands[] = {
		"run --adapter saved -- \"${0%/*}/softverbs\" run -- ibv_devices",
		"explore --runs 3 --adapter saved -- ibv_devices",
		"env --adapter saved",
	};

	save(PASTED);
	for (size_t i = 0; i < COUNT(commands); i++) {
		char *note = MUST(strstr(succeed(commands[i]), "saved: rocep7s0: lowered to"));

		SHOWS(note, "*limits: max_cq 131072");
		CHECK(!strstr(note + 1, "saved:"));
	}
	CHECK(!strstr(succeed("run --quiet --adapter saved -- ibv_devices"), "saved:"));
}

CASE(a_bad_file_is_wrong_usage, ALONE NATIVE)
{
	static const char *const refusals[][2] = {
		{"run --adapter saved -- true", "*'saved'*line 2: max_qp must be a whole number, not \"many\""},
		{"run --adapter mlx6 -- true", "*no such file, and it is not one of soft, mlx5, *"},
		{"run --adapter . -- true", "*cannot read it: Is a directory*"},
		{"run --adapter /dev/null -- true", "*no line starts an adapter*"},
		{"run --adapter /dev/zero -- true", "*longer than 4 MiB*"},
	};

	save("hca_id: mlx5_0\nmax_qp: many\n");
	for (size_t i = 0; i < COUNT(refusals); i++) {
		struct output output = softverbs(refusals[i][0]);

		CHECK_EQ(output.status, 2);
		SHOWS(output.text, "%s", refusals[i][1]);
	}
}
