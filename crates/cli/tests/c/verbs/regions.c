/* Any memory can be registered, and stays what it was. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "work.h"

/* An area is a region with guard bytes on each side. */
enum { GUARD = 4 * KIB, LENGTH = 160 * KIB, AREA = GUARD + LENGTH + GUARD };

static void check_area(const uint8_t *region, size_t length, unsigned seed)
{
	CHECK_BLANK(region - GUARD, GUARD);
	CHECK_PATTERN(region, length, seed);
	CHECK_BLANK(region + length, GUARD);
}

/* Uses a region of each side as the source and as the destination of every operation. */
static void exercise(uint8_t *area_of_a, uint8_t *area_of_b, size_t length)
{
	uint8_t *local = area_of_a + GUARD, *remote = area_of_b + GUARD;
	struct ibv_mr *source = NULL, *target = NULL;

	AT(B) {
		memset(area_of_b, BLANK, GUARD + length + GUARD);
		fill(remote, length, 1);
		target = end_expose(b, remote, length, FULL_ACCESS);
	}
	AT(A) {
		memset(area_of_a, BLANK, GUARD + length + GUARD);
		source = end_expose(a, local, length, FULL_ACCESS);
		PERFORM(a, SUCCESS, READ, length, .mr = source);
		check_area(local, length, 1);
		fill(local, length, 2);
		PERFORM(a, SUCCESS, WRITE, length, .mr = source);
	}
	AT(B) {
		struct ibv_sge whole = slice(target, 0, length);

		check_area(remote, length, 2);
		CHECK_OK(receive_list(b, 1, &whole, 1));
	}
	AT(A) {
		fill(local, length, 3);
		PERFORM(a, SUCCESS, SEND, length, .mr = source);
		CHECK_OK(ibv_dereg_mr(source));
		check_area(local, length, 3);
	}
	AT(B) {
		EXPECT(b, 1, SUCCESS);
		CHECK_OK(ibv_dereg_mr(target));
		check_area(remote, length, 3);
	}
}

/* Takes room for two areas. */
static void exercise_lengths(uint8_t *memory)
{
	CONNECT();
	exercise(memory, memory + AREA, 24);
	exercise(memory, memory + AREA, 5000);
	exercise(memory, memory + AREA, LENGTH);
}

CASE(heap, DATA)
{
	uint8_t *small = MUST(malloc(8 * GUARD)), *large = MUST(malloc(2 * AREA));

	exercise_lengths(large);
	exercise(small, small + 4 * GUARD, GUARD);
	free(small);
	free(large);
}

CASE(stack, DATA)
{
	uint8_t memory[2 * AREA];

	exercise_lengths(memory);
}

CASE(static_data, DATA)
{
	static uint8_t zeroed[2 * AREA], initialised[2 * AREA] = {1};

	exercise_lengths(zeroed);
	exercise_lengths(initialised);
}

static uint8_t *map_file(int file, int protection, int flags)
{
	CHECK_OK(ftruncate(file, 2 * AREA));
	uint8_t *memory = mmap(NULL, 2 * AREA, protection, flags, file, 0);

	CHECK(memory != MAP_FAILED);
	return memory;
}

static const uint8_t *contents_of(int file)
{
	static uint8_t contents[2 * AREA];

	CHECK_EQ(pread(file, contents, sizeof contents, 0), sizeof contents);
	return contents;
}

CASE(shared_file_gets_the_writes, DATA)
{
	int file = fileno(MUST(tmpfile()));

	exercise_lengths(map_file(file, PROT_READ | PROT_WRITE, MAP_SHARED));
	AT(B) check_area(contents_of(file) + AREA + GUARD, LENGTH, 3);
}

CASE(private_file_does_not, DATA)
{
	int file = fileno(MUST(tmpfile()));

	exercise_lengths(map_file(file, PROT_READ | PROT_WRITE, MAP_PRIVATE));
	AT(B) check_uniform(HERE, contents_of(file), 2 * AREA, 0);
}

CASE(read_only, DATA)
{
	uint8_t *memory = map_blank(LENGTH);

	fill(memory, LENGTH, 1);
	CHECK_OK(mprotect(memory, LENGTH, PROT_READ));
	CONNECT(.size = AREA);
	AT(A) PERFORM(a, SUCCESS, WRITE, LENGTH, .mr = MUST(ibv_reg_mr(a->pd, memory, LENGTH, 0)));
	AT(B) {
		CHECK_HOLDS(b, 0, LENGTH, 1);
		end_expose(b, memory, LENGTH, IBV_ACCESS_REMOTE_READ);
	}
	AT(A) {
		PERFORM(a, SUCCESS, READ, LENGTH, .offset = GUARD);
		CHECK_HOLDS(a, GUARD, LENGTH, 1);
		PERFORM(a, REM_ACCESS_ERR, WRITE, 8);
	}
	AT(B) CHECK_PATTERN(memory, LENGTH, 1);
}

CASE(unaligned, DATA)
{
	static const size_t offsets[] = {1, 7, 4095}, lengths[] = {1, 2, 61, 4097, 70001};
	uint8_t *memory = map_blank(2 * AREA);

	CONNECT();
	for (size_t i = 0; i < COUNT(offsets); i++)
		for (size_t j = 0; j < COUNT(lengths); j++)
			exercise(memory + offsets[j % COUNT(offsets)], memory + AREA + offsets[i], lengths[j]);
}

CASE(overlapping, DATA)
{
	enum { THIRD = 10001 };
	struct window *high = shared(sizeof *high);
	struct ibv_mr *low = NULL;

	CONNECT();
	AT(B) {
		end_expose(b, b->buffer + GUARD + THIRD, 2 * THIRD, FULL_ACCESS);
		*high = b->window;
		low = end_expose(b, b->buffer + GUARD, 2 * THIRD, FULL_ACCESS);
	}
	AT(A) {
		fill(a->buffer, 3 * THIRD, 1);
		PERFORM(a, SUCCESS, WRITE, 2 * THIRD);
	}
	AT(B) {
		CHECK_OK(ibv_dereg_mr(low));
		b->window = *high;
	}
	AT(A) {
		PERFORM(a, SUCCESS, WRITE, THIRD, .offset = 2 * THIRD, .remote_offset = THIRD);
		memset(a->buffer + THIRD, BLANK, 2 * THIRD);
		PERFORM(a, SUCCESS, READ, 2 * THIRD, .offset = THIRD);
		CHECK_HOLDS(a, 0, 3 * THIRD, 1);
	}
	AT(B) CHECK_HOLDS(b, GUARD, 3 * THIRD, 1);
}

/* Keys name the memory by `iova` and not by its address, locally too. */
static void address_by(uint64_t iova, unsigned access)
{
	enum { PLACE = 100, BYTES = 5000 };
	struct request request;

	CONNECT();
	AT(B) {
		uint8_t *region = b->buffer + GUARD;
		struct ibv_mr *mr = access & IBV_ACCESS_ZERO_BASED ?
					    ibv_reg_mr(b->pd, region, PLACE + BYTES, access) :
					    ibv_reg_mr_iova(b->pd, region, PLACE + BYTES, iova, access);

		b->window = (struct window){iova, MUST(mr)->rkey};
	}
	AT(A) {
		struct ibv_mr *mr = MUST(ibv_reg_mr_iova(a->pd, a->buffer, BYTES, iova, access));

		fill(a->buffer, BYTES, 1);
		PREPARE(&request, a, WRITE, BYTES, .remote_offset = PLACE);
		request.sge[0] = (struct ibv_sge){iova, BYTES, mr->lkey};
		CHECK_OK(submit(a, &request));
		EXPECT(a, 0, SUCCESS);
		PERFORM(a, REM_ACCESS_ERR, WRITE, BYTES, .remote_offset = PLACE + 1);
	}
	AT(B) CHECK_HOLDS(b, GUARD + PLACE, BYTES, 1);
}

CASE(iova, DATA) { address_by(0xfedc000000000000, FULL_ACCESS | IBV_ACCESS_RELAXED_ORDERING); }
CASE(zero_based, PAIRED) { address_by(0, FULL_ACCESS | IBV_ACCESS_ZERO_BASED); }
