/* A region is the pages that it had when it was registered, whatever becomes of their addresses. */
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "work.h"

enum { SIZE = MIB, QUARTER = SIZE / 4, OLD = 1, WRITTEN = 2, NEW = 3, RW = PROT_READ | PROT_WRITE };

#define EVERYWHERE PAIRED WIRED NATIVE
/* The allocator's layout is B's own only in a process of its own. */
#define IN_B "asleep stopped asleep+seccomp+undumpable" WIRED NATIVE

static uint8_t *area;
static struct ibv_mr *region;

static uint8_t *map_at(void *address, size_t length)
{
	int flags = MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0);
	uint8_t *mapped = mmap(address, length, RW, flags, -1, 0);

	CHECK(mapped != MAP_FAILED);
	return mapped;
}

static void expose(void *memory)
{
	fill(area = memory, SIZE, OLD);
	region = end_expose(b, area, SIZE, FULL_ACCESS | IBV_ACCESS_MW_BIND);
}

/* A reads what the region holds, writes over all of it, and reads that back. */
static void use_region(bool holds_old_bytes)
{
	AT(A) {
		PERFORM(a, SUCCESS, READ, SIZE);
		if (holds_old_bytes)
			CHECK_PATTERN(a->buffer, SIZE, OLD);
		fill(a->buffer, SIZE, WRITTEN);
		PERFORM(a, SUCCESS, WRITE, SIZE);
		memset(a->buffer, BLANK, SIZE);
		PERFORM(a, SUCCESS, READ, SIZE);
		CHECK_PATTERN(a->buffer, SIZE, WRITTEN);
	}
}

/* `replace` leaves other memory where the region's was. Neither may show in the other. */
static void keep_apart(void *(*allocate)(void), void (*replace)(void))
{
	CONNECT(.size = SIZE);
	AT(B) {
		expose(allocate());
		replace();
		fill(area, SIZE, NEW);
	}
	use_region(true);
	AT(B) {
		CHECK_PATTERN(area, SIZE, NEW);
		CHECK_OK(ibv_dereg_mr(region));
		CHECK_PATTERN(area, SIZE, NEW);
	}
}

static void *anonymous(void) { return map_at(NULL, SIZE); }
static void map_over(void) { map_at(area, SIZE); }

static void unmap_and_map(void)
{
	for (int i = 0; i < 4; i++)
		CHECK_OK(munmap(area + i * QUARTER, QUARTER));
	CHECK(mmap(area, SIZE, RW, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == area);
}

static void unmap_and_map_by_number(void)
{
	CHECK_OK(syscall(SYS_munmap, area, SIZE));
	map_over();
}

static void move_over(void) { CHECK(mremap(anonymous(), SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, area) == area); }

static void discard(void)
{
	CHECK_OK(madvise(area, SIZE, MADV_DONTNEED));
	check_uniform(HERE, area, SIZE, 0);
}

static void protect_and_map_over(void)
{
	CHECK_OK(mprotect(area, SIZE, PROT_NONE));
	map_over();
}

CASE(new_mapping_is_untouched, DATA WIRED NATIVE) { keep_apart(anonymous, map_over); }
CASE(new_mapping_after_munmap_is_untouched, EVERYWHERE) { keep_apart(anonymous, unmap_and_map); }
CASE(new_mapping_after_syscall_is_untouched, EVERYWHERE) { keep_apart(anonymous, unmap_and_map_by_number); }
CASE(mapping_moved_over_it_is_untouched, EVERYWHERE) { keep_apart(anonymous, move_over); }
CASE(discarded_pages_stay_with_the_region, EVERYWHERE) { keep_apart(anonymous, discard); }
CASE(inaccessible_pages_stay_with_the_region, EVERYWHERE) { keep_apart(anonymous, protect_and_map_over); }

static void *from_the_break(void)
{
	CHECK(sbrk(-(uintptr_t)sbrk(0) % getpagesize()) != (void *)-1);
	return sbrk(SIZE);
}

static void lower_and_raise_the_break(void)
{
	if (sbrk(0) != area + SIZE)
		skip("the allocator has moved the break");
	CHECK_OK(brk(area));
	CHECK(sbrk(SIZE) == area);
}

CASE(new_memory_at_the_break_is_untouched, IN_B) { keep_apart(from_the_break, lower_and_raise_the_break); }

static void *segment(void)
{
	int id = shmget(IPC_PRIVATE, SIZE, 0600);
	void *attached = shmat(id, NULL, 0);

	CHECK(attached != (void *)-1);
	CHECK_OK(shmctl(id, IPC_RMID, NULL));
	return attached;
}

static void detach_and_map(void)
{
	CHECK_OK(shmdt(area));
	map_over();
}

CASE(detached_segment_stays_with_the_region, EVERYWHERE) { keep_apart(segment, detach_and_map); }

static void *large_block(void)
{
	CHECK(mallopt(M_MMAP_THRESHOLD, SIZE / 2));
	return malloc(SIZE);
}

static void free_and_allocate(void)
{
	volatile uintptr_t before = (uintptr_t)area;

	free(area);
	/* The kernel fills the highest hole first, and there may be others above this one. */
	for (int tries = 0; (uintptr_t)(area = MUST(malloc(SIZE))) != before; tries++)
		CHECK_THAT(tries, <, 100);
}

/* `mremap` refuses a mapping of two parts, so the allocator copies the block. */
static void split_and_grow(void)
{
	CHECK_OK(madvise((void *)((uintptr_t)(area + QUARTER) & -getpagesize()), QUARTER, MADV_DONTDUMP));
	area = MUST(realloc(area, 4 * SIZE));
}

CASE(block_from_malloc_is_untouched, IN_B) { keep_apart(large_block, free_and_allocate); }
CASE(block_that_realloc_copied_is_untouched, IN_B) { keep_apart(large_block, split_and_grow); }

/* Leaves a hole before the block, so that what the library allocates does not land in or behind it. */
static uint8_t *allocate_after_a_hole(size_t size)
{
	CHECK(mallopt(M_MMAP_THRESHOLD, 8 * SIZE));
	void *volatile hole = MUST(malloc(SIZE)), *volatile wall = MUST(malloc(SIZE));
	uint8_t *block = MUST(malloc(size));

	CHECK(wall);
	free(hole);
	return block;
}

/* The region is the end of a block at the top of a heap, which shrinks when that is freed. */
static void *outgrow_the_heap(__attribute__((unused)) void *unused)
{
	uint8_t *block = allocate_after_a_hole(4 * SIZE);
	volatile uintptr_t before = (uintptr_t)block;

	expose(block + 2 * SIZE);
	free(block);
	CHECK_EQ((uintptr_t)MUST(malloc(4 * SIZE)), before);
	fill(area, SIZE, NEW);
	return NULL;
}

/* The same with a block of `size` bytes behind it, which is freed first if it is tiny, and else last. */
static void outgrow_the_heap_behind(size_t size)
{
	enum { TINY = 128, MORE_THAN_A_CACHE = 16 };
	void *volatile fillers[MORE_THAN_A_CACHE], *volatile follower;

	for (int i = 0; i < MORE_THAN_A_CACHE; i++)
		fillers[i] = MUST(malloc(size));
	uint8_t *block = allocate_after_a_hole(4 * SIZE);
	volatile uintptr_t before = (uintptr_t)block;

	expose(block + 2 * SIZE);
	while ((uintptr_t)(follower = MUST(malloc(size))) < before)
		;
	for (int i = 0; i < MORE_THAN_A_CACHE; i++)
		free(fillers[i]);
	free(size < TINY ? follower : block);
	free(size < TINY ? block : follower);
	CHECK((uint8_t *)sbrk(0) <= area);
	CHECK((uint8_t *)MUST(malloc(4 * SIZE)) <= area);
	fill(area, SIZE, NEW);
}

static void *free_a_tiny_block_first(void *none) { return outgrow_the_heap_behind(40), none; }
static void *free_a_small_block_last(void *none) { return outgrow_the_heap_behind(600), none; }

/* The region is the middle of a block in the midst of the heap, which is freed and allocated again. */
static void recycle_a_block(bool trims)
{
	uint8_t *block = allocate_after_a_hole(3 * SIZE);
	void *volatile above = MUST(malloc(3 * SIZE));
	volatile uintptr_t before = (uintptr_t)block;

	expose(block + SIZE);
	free(block);
	CHECK(above && (!trims || malloc_trim(0)));
	CHECK_EQ((uintptr_t)MUST(malloc(3 * SIZE)), before);
	fill(area, SIZE, NEW);
}

static void *recycle_after_malloc_trim(void *none) { return recycle_a_block(true), none; }

static void trim_a_heap(void *(*trim)(void *), bool in_a_thread)
{
	pthread_t thread;

	CONNECT(.size = SIZE);
	check_traffic();
	AT(B) {
		if (in_a_thread) {
			CHECK_OK(pthread_create(&thread, NULL, trim, NULL));
			CHECK_OK(pthread_join(thread, NULL));
		} else {
			trim(NULL);
		}
	}
	use_region(true);
	AT(B) CHECK_PATTERN(area, SIZE, NEW);
}

CASE(heap_that_shrank_and_grew_is_untouched, IN_B) { trim_a_heap(outgrow_the_heap, false); }
CASE(heap_of_a_thread_that_shrank_and_grew_is_untouched, IN_B) { trim_a_heap(outgrow_the_heap, true); }
CASE(heap_that_shrank_past_a_tiny_block_is_untouched, IN_B) { trim_a_heap(free_a_tiny_block_first, false); }
CASE(heap_that_a_small_block_shrank_is_untouched, IN_B) { trim_a_heap(free_a_small_block_last, false); }
CASE(heap_after_malloc_trim_is_untouched, IN_B) { trim_a_heap(recycle_after_malloc_trim, false); }
CASE(heap_of_a_thread_after_malloc_trim_is_untouched, IN_B) { trim_a_heap(recycle_after_malloc_trim, true); }

CASE(free_that_leaves_the_pages_changes_nothing, IN_B)
{
	CONNECT(.size = SIZE);
	AT(B) recycle_a_block(false);
	use_region(false);
	AT(B) CHECK_PATTERN(area, SIZE, WRITTEN);
}

/* `change` leaves the program with the region's pages, at `area`. */
static void keep_together(void *(*allocate)(void), void (*change)(void))
{
	CONNECT(.size = SIZE);
	AT(B) {
		expose(allocate());
		change();
	}
	use_region(true);
	AT(B) {
		CHECK_PATTERN(area, SIZE, WRITTEN);
		CHECK_OK(ibv_dereg_mr(region));
		CHECK_PATTERN(area, SIZE, WRITTEN);
	}
}

static void move_away(void)
{
	area = mremap(area, SIZE, 2 * SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, map_at(NULL, 2 * SIZE));
	CHECK(area != MAP_FAILED);
}

static void grow(void) { area = MUST(realloc(area, 256 * SIZE)); }
static void *block_in_the_heap(void) { return allocate_after_a_hole(SIZE); }
static void trim_around(void) { CHECK(malloc_trim(0)); }
static void make_read_only(void) { CHECK_OK(mprotect(area, SIZE, PROT_READ)); }
static void free_lazily(void) { CHECK_OK(madvise(area, SIZE, MADV_FREE) || madvise(area, SIZE, MADV_PAGEOUT)); }
static void fail_to_map_over(void) { CHECK_FAILS(mmap(area, SIZE, RW, MAP_SHARED | MAP_FIXED, -1, 0), MAP_FAILED, EBADF); }

static int file;

static void *shared_file(void)
{
	CHECK_OK(ftruncate(file = memfd_create("region", 0), SIZE));
	return mmap(NULL, SIZE, RW, MAP_SHARED, file, 0);
}

static void map_the_file_elsewhere(void)
{
	CHECK_OK(madvise(area, SIZE, MADV_DONTNEED));
	map_over();
	area = mmap(NULL, SIZE, RW, MAP_SHARED, file, 0);
}

CASE(writes_reach_moved_pages, EVERYWHERE) { keep_together(anonymous, move_away); }
CASE(writes_reach_a_block_that_realloc_moved, IN_B) { keep_together(large_block, grow); }
CASE(writes_reach_read_only_pages, EVERYWHERE) { keep_together(anonymous, make_read_only); }
CASE(writes_reach_read_only_shared_pages, "asleep polling" WIRED NATIVE) { keep_together(shared_file, make_read_only); }
CASE(writes_reach_a_file_that_was_unmapped, EVERYWHERE) { keep_together(shared_file, map_the_file_elsewhere); }
CASE(malloc_trim_leaves_a_block_in_use_alone, IN_B) { keep_together(block_in_the_heap, trim_around); }
CASE(lazily_freed_pages_stay, EVERYWHERE) { keep_together(anonymous, free_lazily); }
CASE(call_that_fails_changes_nothing, EVERYWHERE) { keep_together(anonymous, fail_to_map_over); }

CASE(protection_still_binds_the_program, "asleep polling" NATIVE)
{
	int ends[2];

	CONNECT(.size = SIZE);
	AT(B) {
		expose(anonymous());
		CHECK_OK(mprotect(area + QUARTER, QUARTER, PROT_NONE));
	}
	use_region(true);
	AT(B) {
		CHECK_OK(pipe(ends));
		CHECK_FAILS(write(ends[1], area + QUARTER, 1), -1, EFAULT);
		CHECK_OK(mprotect(area + QUARTER, QUARTER, RW));
		CHECK_PATTERN(area, SIZE, WRITTEN);
	}
}

CASE(protection_binds_the_program_during_a_write, "asleep" NATIVE)
{
	_Atomic bool *done = shared(sizeof *done);
	int zeros = open("/dev/zero", O_RDONLY);

	CONNECT(.size = SIZE);
	AT(B) {
		expose(anonymous());
		make_read_only();
	}
	for (int round = 0; here(A) && round < 100; round++) {
		PERFORM(a, SUCCESS, WRITE, QUARTER);
		PERFORM(a, SUCCESS, FETCH_ADD, 8, .offset = QUARTER, .remote_offset = 8, .compare_add = 1);
	}
	if (here(A))
		*done = true;
	while (!*done)
		CHECK_FAILS(read(zeros, area, 1), -1, EFAULT);
	AT(B) CHECK_EQ(((uint64_t *)area)[1], ((uint64_t *)area)[0] + 1);
}

CASE(rest_of_a_region_stays_with_the_program, EVERYWHERE)
{
	CONNECT(.size = SIZE);
	AT(B) {
		expose(anonymous());
		CHECK_OK(munmap(area + QUARTER, QUARTER));
		CHECK(mremap(area + 2 * QUARTER, 2 * QUARTER, QUARTER, 0) != MAP_FAILED);
	}
	use_region(true);
	AT(B) {
		fill(b->buffer, SIZE, WRITTEN);
		CHECK_OK(memcmp(area, b->buffer, QUARTER));
		CHECK_OK(memcmp(area + 2 * QUARTER, b->buffer + 2 * QUARTER, QUARTER));
	}
}

CASE(local_buffers_and_atomics_use_the_old_pages, EVERYWHERE)
{
	CONNECT(.size = SIZE);
	AT(A) {
		fill(a->buffer, SIZE, OLD);
		fill(map_at(a->buffer, SIZE), SIZE, NEW);
	}
	AT(B) {
		RECEIVE(b, 1, 0, SIZE);
		fill(map_at(b->buffer, SIZE), SIZE, NEW);
		expose(anonymous());
		*(uint64_t *)area = 40;
		discard();
	}
	AT(A) {
		PERFORM(a, SUCCESS, SEND, SIZE);
		PERFORM(a, SUCCESS, FETCH_ADD, 8, .compare_add = 2);
		CHECK_PATTERN(a->buffer, SIZE, NEW);
		struct ibv_mr *fresh = MUST(ibv_reg_mr(a->pd, a->buffer, SIZE, FULL_ACCESS));

		PERFORM(a, SUCCESS, READ, 8, .mr = fresh);
		CHECK_EQ(*(uint64_t *)a->buffer, 42);
	}
	AT(B) {
		EXPECT(b, 1, SUCCESS);
		CHECK_PATTERN(b->buffer, SIZE, NEW);
		CHECK_EQ(*(uint64_t *)area, 0);
		b->window = (struct window){(uintptr_t)b->buffer, b->mr->rkey};
	}
	AT(A) {
		PERFORM(a, SUCCESS, READ, SIZE, .mr = MUST(ibv_reg_mr(a->pd, a->buffer, SIZE, FULL_ACCESS)));
		CHECK_PATTERN(a->buffer, SIZE, OLD);
	}
}

CASE(overlapping_regions_and_windows_share_their_pages, EVERYWHERE)
{
	struct ibv_mr *half = NULL;
	struct ibv_mw *window = NULL;

	CONNECT(.size = SIZE);
	AT(B) {
		struct ibv_mw_bind bind = {.send_flags = IBV_SEND_SIGNALED};

		expose(anonymous());
		half = MUST(ibv_reg_mr(b->pd, area + SIZE / 2, SIZE / 2, FULL_ACCESS | IBV_ACCESS_MW_BIND));
		window = MUST(ibv_alloc_mw(b->pd, IBV_MW_TYPE_1));
		bind.bind_info = (struct ibv_mw_bind_info){half, (uintptr_t)half->addr, QUARTER, REMOTE_ACCESS};
		CHECK_OK(ibv_bind_mw(b->qp, window, &bind));
		EXPECT(b, 0, SUCCESS);
		map_over();
	}
	use_region(true);
	AT(B) {
		CHECK_OK(ibv_dereg_mr(region));
		b->window = (struct window){(uintptr_t)half->addr, window->rkey};
	}
	AT(A) {
		PERFORM(a, SUCCESS, READ, QUARTER);
		CHECK_OK(memcmp(a->buffer, a->buffer + SIZE / 2, QUARTER));
	}
	AT(B) check_uniform(HERE, area, SIZE, 0);
}

CASE(no_signal_is_involved, "local polling asleep+wire" NATIVE)
{
	sigset_t all;

	CONNECT(.size = SIZE);
	AT(B) {
		expose(anonymous());
		RECEIVE(b, 1, 0, SIZE);
		CHECK_OK(munmap(area, SIZE) || munmap(b->buffer, SIZE));
	}
	sigfillset(&all);
	CHECK(signal(SIGSEGV, SIG_DFL) != SIG_ERR && signal(SIGBUS, SIG_DFL) != SIG_ERR);
	CHECK_OK(pthread_sigmask(SIG_BLOCK, &all, NULL));
	use_region(true);
	AT(A) PERFORM(a, SUCCESS, SEND, SIZE);
	AT(B) EXPECT(b, 1, SUCCESS);
}

CASE(no_write_in_flight_reaches_the_new_mapping, APART WIRED NATIVE)
{
	_Atomic int *writes = shared(sizeof *writes);
	_Atomic bool *done = shared(sizeof *done);

	CONNECT(.size = SIZE);
	for (int round = 0; round < 20; round++) {
		AT(B) {
			expose(anonymous());
			*writes = *done = 0;
		}
		while (here(A) && !*done) {
			PERFORM(a, SUCCESS, WRITE, round % 2 ? SIZE : 4 * KIB);
			++*writes;
		}
		if (here(B)) {
			WAIT_UNTIL(*writes > 2);
			map_over();
			int before = *writes;

			WAIT_UNTIL(*writes > before + 2);
			check_uniform(HERE, area, SIZE, 0);
			*done = true;
		}
		meet();
		AT(B) CHECK_OK(ibv_dereg_mr(region) || munmap(area, SIZE));
	}
}

static size_t mapped_bytes(void)
{
	FILE *statm = MUST(fopen("/proc/self/statm", "r"));
	size_t pages;

	CHECK_EQ(fscanf(statm, "%zu", &pages), 1);
	fclose(statm);
	return pages * getpagesize();
}

CASE(deregistration_frees_the_old_pages, ALONE NATIVE)
{
	enum { LARGE = 128 * MIB };
	size_t before = 0;

	CONNECT(.size = SIZE);
	check_traffic();
	for (int round = 0; round < 4; round++) {
		uint8_t *large = map_at(NULL, LARGE);

		fill(large + LARGE - SIZE, SIZE, OLD);
		struct ibv_mr *mr = end_expose(b, large, LARGE, FULL_ACCESS);

		CHECK_OK(munmap(large, LARGE));
		PERFORM(a, SUCCESS, READ, SIZE, .remote_offset = LARGE - SIZE);
		CHECK_PATTERN(a->buffer, SIZE, OLD);
		CHECK_OK(ibv_dereg_mr(mr));
		before = before ?: mapped_bytes();
	}
	CHECK_THAT(mapped_bytes(), <, before + LARGE);
}

static void unmap_the_area(void) { CHECK_OK(munmap(area, SIZE)); }

CASE(child_that_unmaps_leaves_the_region_alone, ALONE NATIVE)
{
	CONNECT(.size = SIZE);
	expose(anonymous());
	CHECK_OK(wait_status(spawn(unmap_the_area)));
	use_region(true);
	CHECK_PATTERN(area, SIZE, WRITTEN);
}
