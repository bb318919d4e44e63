/* What softverbs writes. Patterns are printf formats first, and then shell patterns for one line. */
#pragma once

#include "work.h"

/* From here on, the library's standard error goes to a file that both sides share. */
void listen_in(void);
/* Waits for a line that matches, and checks that no other does. */
void said(const char *where, const char *format, ...) __attribute__((format(printf, 2, 3)));
void said_lines(const char *where, int count);
void forget_what_was_said(void);

#define SAID(...) said(HERE, __VA_ARGS__)
#define SAID_LINES(count) said_lines(HERE, count)
#define HEAR(...) (listen_in(), CONNECT(__VA_ARGS__))

/* How a QP number is written. */
#define QPN "QP 0x%06x"

struct output {
	int status;
	char *text; /* both streams */
};

/* Runs the softverbs command with these shell words, where `$0` is this program. */
struct output softverbs(const char *arguments);
void shows(const char *where, const char *text, const char *format, ...) __attribute__((format(printf, 3, 4)));

#define SHOWS(text, ...) shows(HERE, text, __VA_ARGS__)

/* The process id of a side. Call it outside any step. */
pid_t pid_of(enum side);
