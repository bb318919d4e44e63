/* Giving a case its rules. */
#pragma once

#include "said.h"

/* Runs `softverbs fault add` on the case's fabric. */
void add_rule(const char *format, ...) __attribute__((format(printf, 1, 2)));
void clear_rules(void);
/* What `softverbs fault list` says of the first rule. */
unsigned long times_fired(void);

/* Gives this process alone a rule, as `softverbs env` would. Call it before any verbs call. */
void own_rule(const char *rule);
