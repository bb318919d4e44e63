/*
 * Small programs with a race, each with a corrected twin. All pass on a friendly adapter.
 *
 * RACE(name, freedom, setup) is followed by the body of one round, which gets `fixed` and `round`, and
 * says WRONG_IF where it sees the race's outcome. It makes these cases:
 *
 *   name_racy, name_fixed   the two programs, for the other cases to run
 *   name_is_found           explore finds the first within 20 runs and names the freedom, but not the second
 *   name_stays_fixed        the second passes 200 runs with --strict
 *   name_is_common          under --chaos, 200 rounds see the outcome 10 times or more, and the twin's never
 */
#pragma once

#include <string.h>

#include "said.h"

struct race {
	const char *file, *name, *freedom;
	void (*setup)(void);
	void (*round)(bool fixed, unsigned round);
	/* How many rounds the program has. */
	unsigned rounds;
};

extern _Atomic int *wrong;
#define WRONG_IF(condition) (*wrong += !!(condition))

bool has_pattern(const void *bytes, size_t length, unsigned seed);

void race_program(const struct race *, bool fixed);
void race_is_found(const struct race *);
void race_stays_fixed(const struct race *, int runs);
void race_is_common(const struct race *);

#define RACE_WITH(name, freedom, setup, rounds, alone)                                            \
	static void setup_##name(void) { setup; }                                                 \
	static void round_##name(bool fixed, unsigned round);                                     \
	static const struct race name = {__FILE__, #name, freedom, setup_##name, round_##name, rounds}; \
	CASE(name##_racy, NATIVE) { race_program(&name, false); }                                 \
	CASE(name##_fixed, NATIVE) { race_program(&name, true); }                                 \
	CASE(name##_is_found, ALONE alone NATIVE) { race_is_found(&name); }                       \
	CASE(name##_stays_fixed, ALONE "+full" NATIVE) { race_stays_fixed(&name, 200); }          \
	CASE(name##_is_common, "asleep+chaos" alone " asleep+wire+chaos" alone NATIVE) { race_is_common(&name); } \
	static void round_##name(bool fixed, __attribute__((unused)) unsigned round)

#define RACE(name, freedom, setup) RACE_WITH(name, freedom, setup, 1, "")
/* For one that must see memory at the right moment, and so needs a processor for each side. */
#define TIMED_RACE(name, freedom, setup) RACE_WITH(name, freedom, setup, 1, "+exclusive")
