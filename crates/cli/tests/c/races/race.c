#include "race.h"

#include <stdio.h>
#include <stdlib.h>

enum { ROUNDS = 200 };

_Atomic int *wrong;

bool has_pattern(const void *bytes, size_t length, unsigned seed)
{
	uint8_t expected[length];

	fill(expected, length, seed);
	return !memcmp(bytes, expected, length);
}

/* Returns how many of the rounds have seen the outcome. */
static int play(const struct race *race, bool fixed, unsigned first, unsigned rounds)
{
	int seen = 0;

	for (unsigned round = first; round < first + rounds; round++) {
		race->round(fixed, round);
		meet();
		seen += *wrong > 0;
		meet();
		AT(A) *wrong = 0;
	}
	return seen;
}

static void begin(const struct race *race)
{
	wrong = shared(sizeof *wrong);
	race->setup();
}

void race_program(const struct race *race, bool fixed)
{
	begin(race);
	CHECK_EQ(play(race, fixed, 1, race->rounds), 0);
}

static struct output explore(const struct race *race, const char *options, const char *twin)
{
	const char *topic = basename(race->file);
	char *words;

	CHECK_THAT(asprintf(&words, "explore %s -- \"$0\" %.*s::%s_%s asleep", options,
			    (int)strcspn(topic, "."), topic, race->name, twin), >, 0);
	return softverbs(words);
}

void race_stays_fixed(const struct race *race, int runs)
{
	char options[32];

	snprintf(options, sizeof options, "--runs %d --strict", runs);
	struct output run = explore(race, options, "fixed");
	SHOWS(run.text, "The command passed without chaos, and under %d seeds.", runs);
	CHECK_OK(run.status);
}

void race_is_found(const struct race *race)
{
	struct output run = explore(race, "--runs 20", "racy");

	SHOWS(run.text, "softverbs run --chaos=%s --seed [0-9]* -- * *::%s_racy asleep", race->freedom, race->name);
	SHOWS(run.text, "The adapter *, so a program must *.");
	CHECK_EQ(run.status, 1);
	race_stays_fixed(race, 5);
}

void race_is_common(const struct race *race)
{
	begin(race);
	CHECK_THAT(play(race, false, 1, ROUNDS), >=, 10);
	CHECK_EQ(play(race, true, 1 + ROUNDS, ROUNDS / 2), 0);
}
