/* Checks that end the process with a file, a line and the values; clocks; data patterns. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TEXT_(token) #token
#define TEXT(token) TEXT_(token)
#define HERE __FILE__ ":" TEXT(__LINE__)
#define COUNT(array) (sizeof(array) / sizeof *(array))

enum { KIB = 1024, MIB = KIB * KIB };

/* Where the case was when it called a helper; printed after a failure. */
extern const char *current_step;

_Noreturn void fail(const char *where, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Ends a case that this machine cannot run. */
_Noreturn void skip(const char *reason);

#define CHECK(condition) ((condition) ? (void)0 : fail(HERE, "%s is false", #condition))

#define CHECK_THAT(left, relation, right)                                                         \
	do {                                                                                      \
		long long left_ = (left), right_ = (right);                                       \
		if (!(left_ relation right_))                                                     \
			fail(HERE, "%s is %lld, expected %s %s (%lld)", #left, left_, #relation,  \
			     #right, right_);                                                     \
	} while (0)
#define CHECK_EQ(got, expected) CHECK_THAT(got, ==, expected)
#define CHECK_OK(call) CHECK_THAT(call, ==, 0)

/* The result of a call that must not return null. */
#define MUST(call) ({ __auto_type result_ = (call); result_ ? result_ : (fail(HERE, "%s failed: %m", #call), result_); })

/* The call returns `failure` (null or -1) and sets errno. */
#define CHECK_FAILS(call, failure, error)                                                         \
	do {                                                                                      \
		errno = 0;                                                                        \
		if ((call) != (failure))                                                          \
			fail(HERE, "%s did not fail", #call);                                     \
		CHECK_EQ(errno, error);                                                           \
	} while (0)

/* How long anything may take. Only a hang gets near it, even on a loaded machine. */
enum { PATIENCE_SECONDS = 60 };

double now(void);
void sleep_us(unsigned microseconds);
/* Leaves time for something that must not happen to happen. */
void settle(void);

struct wait {
	unsigned long spins;
	double deadline;
};
void keep_waiting(struct wait *, const char *where, const char *condition);

#define WAIT_AT(where, condition)                                                                 \
	for (struct wait wait_ = {0}; !(condition);)                                              \
	keep_waiting(&wait_, where, #condition)
#define WAIT_UNTIL(condition) WAIT_AT(HERE, condition)

bool readable(int descriptor, int milliseconds);
void set_nonblocking(int descriptor, bool nonblocking);

/* The next of a fixed sequence, so that a failure can be repeated. */
uint32_t draw_below(uint64_t *seed, uint32_t bound);

/* What memory holds until it is written. No pattern contains this byte. */
enum { BLANK = 0xfb };

uint8_t *map_blank(size_t length);
void fill(void *bytes, size_t length, unsigned seed);
void check_pattern(const char *where, const void *bytes, size_t length, unsigned seed);
void check_uniform(const char *where, const void *bytes, size_t length, uint8_t value);

#define CHECK_PATTERN(bytes, length, seed) check_pattern(HERE, bytes, length, seed)
#define CHECK_BLANK(bytes, length) check_uniform(HERE, bytes, length, BLANK)
