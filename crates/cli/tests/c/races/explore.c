/* The explore command, and the seed that run prints. Shell commands stand in for racy programs. */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "said.h"

/* A script that does `action` if its environment has this freedom and a seed of 3 or more. */
#define UNDER(freedom, action) \
	"sh -c 'case $SOFTVERBS_CHAOS in *" freedom "*) if [ $SOFTVERBS_SEED -ge 3 ]; then " action "; fi; esac'"

static void check_all_ended(const char *file)
{
	FILE *pids = MUST(fopen(file, "r"));
	int pid, count = 0;

	for (; fscanf(pids, "%d", &pid) == 1; count++)
		WAIT_UNTIL(kill(pid, 0) && errno == ESRCH);
	CHECK_THAT(count, >, 0);
}

CASE(failure_is_narrowed_and_shown, ALONE NATIVE)
{
	struct output run = softverbs("explore --jobs 3 --link ethernet -- " UNDER("grants", "echo it broke; exit 7"));

	SHOWS(run.text, "it broke");
	SHOWS(run.text, "The command fails under --chaos=grants --seed 3: it exits with status 7.");
	SHOWS(run.text, "softverbs run --chaos=grants --seed 3 --link ethernet -- sh -c 'case *'");
	CHECK_EQ(run.status, 1);
}

CASE(json_has_the_same_facts, ALONE NATIVE)
{
	struct output run = softverbs("explore --json --chaos=events,grants -- " UNDER("events", "echo \\\"; kill -ABRT $$"));

	SHOWS(run.text, "  \"result\": \"race\",");
	SHOWS(run.text, "  \"runs\": 3,");
	SHOWS(run.text, "    \"signal\": 6*");
	SHOWS(run.text, "    \"output\": \"\\\\\"\\\\n*");
	SHOWS(run.text, "    \"replay\": \"softverbs run --chaos=events --seed 3 -- *");
	CHECK_EQ(run.status, 1);
	run = softverbs("explore --json --runs 2 -- " UNDER("events", "false"));
	SHOWS(run.text, "  \"result\": \"passed\",");
	CHECK_OK(run.status);
}

CASE(hang_fails_and_leaves_no_process, ALONE NATIVE)
{
	struct output run = softverbs("explore --timeout 2 --seed 3 --chaos=grants -- "
				      UNDER("grants", "(setsid sleep 100 & echo $! >>pids); echo $$ >>pids; exec sleep 100"));

	SHOWS(run.text, "The command fails under --chaos=grants --seed 3: it hangs (it was stopped after 2.0s).");
	CHECK_EQ(run.status, 1);
	check_all_ended("pids");
}

CASE(killed_explore_leaves_no_process, ALONE NATIVE)
{
	softverbs("explore -- sh -c 'sleep 100 & echo $! >pid; mv pid pids; wait' & "
		  "until [ -e pids ]; do sleep 0.05; done; kill -KILL $!");
	check_all_ended("pids");
	/* The run's fabric is cleared away a moment later. */
	CHECK_OK(softverbs("run -- sleep 0.5").status);
}

CASE(mistakes_are_told_apart_from_races, ALONE NATIVE)
{
	struct output run = softverbs("explore -- sh -c 'echo no; exit 127'");

	SHOWS(run.text, "The command fails without chaos: it exits with status 127.");
	CHECK_EQ(run.status, 1);
	run = softverbs("explore -- ./no-such-command");
	SHOWS(run.text, "softverbs: command \"./no-such-command\" not found*");
	CHECK_EQ(run.status, 127);
	run = softverbs("run --chaos=late-red -- true");
	SHOWS(run.text, "softverbs: *\"late-red\" is not a freedom; *late-read*");
	CHECK_EQ(run.status, 2);
	CHECK_EQ(softverbs("explore --runs 0 -- true").status, 2);
	CHECK_EQ(softverbs("explore --timeout soon -- true").status, 2);
	CHECK_EQ(softverbs("explore --fabric lab -- true").status, 2);
}

CASE(run_prints_the_seed_of_a_failure, ALONE NATIVE)
{
	struct output run = softverbs("run --chaos -- sh -c 'echo $SOFTVERBS_SEED; exit 3'");
	int seed;

	CHECK_EQ(sscanf(run.text, "%d", &seed), 1);
	SHOWS(run.text, "softverbs: *replay it with --chaos=all --seed %d", seed);
	CHECK_EQ(run.status, 3);
	CHECK_EQ(softverbs("run --chaos=Qp-Order -- true").text[0], '\0');
}
