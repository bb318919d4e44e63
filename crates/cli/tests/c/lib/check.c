#include "check.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { EXIT_SKIPPED = 77, SPINS_PER_YIELD = 256 };

const char *current_step;

void fail(const char *where, const char *format, ...)
{
	char message[512];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(message, sizeof message, format, arguments);
	va_end(arguments);
	fprintf(stderr, "%s: %s\n", where, message);
	if (current_step)
		fprintf(stderr, "    in the step at %s\n", current_step);
	_exit(1);
}

void skip(const char *reason)
{
	fprintf(stderr, "%s\n", reason);
	_exit(EXIT_SKIPPED);
}

double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec * 1e-9;
}

void sleep_us(unsigned microseconds)
{
	struct timespec left = {microseconds / 1000000, microseconds % 1000000 * 1000L};

	while (nanosleep(&left, &left))
		CHECK_EQ(errno, EINTR);
}

void settle(void)
{
	sleep_us(30000);
}

void keep_waiting(struct wait *wait, const char *where, const char *condition)
{
	if (++wait->spins % SPINS_PER_YIELD)
		return;
	if (!wait->deadline)
		wait->deadline = now() + PATIENCE_SECONDS;
	if (now() > wait->deadline)
		fail(where, "waited %d s for %s", PATIENCE_SECONDS, condition);
	sched_yield();
}

bool readable(int descriptor, int milliseconds)
{
	struct pollfd watched = {.fd = descriptor, .events = POLLIN};

	CHECK_THAT(poll(&watched, 1, milliseconds), >=, 0);
	return watched.revents & POLLIN;
}

void set_nonblocking(int descriptor, bool nonblocking)
{
	int others = fcntl(descriptor, F_GETFL) & ~O_NONBLOCK;

	CHECK_OK(fcntl(descriptor, F_SETFL, others | (nonblocking ? O_NONBLOCK : 0)));
}

uint32_t draw_below(uint64_t *seed, uint32_t bound)
{
	*seed = *seed * 6364136223846793005u + 1442695040888963407u;
	return (*seed >> 32) % bound;
}

uint8_t *map_blank(size_t length)
{
	void *bytes = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(bytes != MAP_FAILED);
	return memset(bytes, BLANK, length);
}

/* Has no short period, so a misplaced page or packet shows. */
static uint8_t pattern(size_t index, unsigned seed)
{
	uint32_t mixed = (index + 1) * 0x9e3779b1u;

	return ((mixed >> 24) + (mixed >> 13) + seed * 37) & 0x7f;
}

void fill(void *bytes, size_t length, unsigned seed)
{
	for (size_t i = 0; i < length; i++)
		((uint8_t *)bytes)[i] = pattern(i, seed);
}

static void check_byte(const char *where, const uint8_t *bytes, size_t length, size_t i, uint8_t expected)
{
	uint8_t got = bytes[i];

	if (got != expected)
		fail(where, "byte %zu of %zu is %#x, expected %#x", i, length, got, expected);
}

void check_pattern(const char *where, const void *bytes, size_t length, unsigned seed)
{
	for (size_t i = 0; i < length; i++)
		check_byte(where, bytes, length, i, pattern(i, seed));
}

/* Goes backwards, to meet a copy that is still under way. */
void check_uniform(const char *where, const void *bytes, size_t length, uint8_t value)
{
	for (size_t i = length; i--;)
		check_byte(where, bytes, length, i, value);
}
