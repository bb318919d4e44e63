/* Requests that reach pages which the program has given up. */
#include <stdlib.h>
#include <sys/mman.h>

#include "said.h"

CASE(first_use_is_explained, "local asleep stopped" WIRED NATIVE)
{
	HEAR();
	AT(B) CHECK_OK(munmap(b->buffer, b->size));
	AT(A) {
		SAID_LINES(0);
		PERFORM(a, SUCCESS, WRITE, 8);
		SAID("*a request used key %#x of *: after the %zu bytes at * were registered, munmap released *",
		     b->window.rkey, b->size);
	}
}

static void send_to_a_released_receive(bool has_srq)
{
	HEAR(.srq = has_srq);
	AT(B) {
		RECEIVE(b, 1, 0, KIB);
		CHECK_OK(munmap(b->buffer, b->size));
	}
	AT(A) PERFORM(a, SUCCESS, SEND, 8);
}

CASE(a_receive_is_explained_when_it_is_polled, "local asleep stopped asleep+chaos" WIRED NATIVE)
{
	send_to_a_released_receive(false);
	AT(B) {
		EXPECT(b, 1, SUCCESS);
		SAID("*a request used key %#x of *munmap released *", b->mr->lkey);
	}
}

CASE(a_receive_of_an_srq_is_explained_when_it_is_polled, "asleep stopped" NATIVE)
{
	send_to_a_released_receive(true);
	AT(B) {
		SAID_LINES(0);
		EXPECT(b, 1, SUCCESS);
		SAID("*a request used key %#x of *munmap released *", b->mr->lkey);
	}
}

/* UCX frees its receive buffers just before it destroys their QP. */
CASE(a_receive_that_is_never_polled_is_no_news, "local asleep stopped asleep+chaos" WIRED NATIVE)
{
	send_to_a_released_receive(false);
	AT(B) {
		end_destroy_qp(b);
		SAID_LINES(0);
	}
}

CASE(a_receive_is_explained_after_its_region_is_gone, ALONE NATIVE)
{
	send_to_a_released_receive(false);
	end_deregister(b);
	EXPECT(b, 1, SUCCESS);
	SAID("*a request used key *munmap released *");
}

CASE(a_reset_forgets_only_its_own_qps_receive, ALONE NATIVE)
{
	send_to_a_released_receive(false);
	struct end other = *b;

	end_create_qp(&other);
	end_destroy_qp(&other);
	SAID_LINES(0);
	EXPECT(b, 1, SUCCESS);
	SAID("*a request used key %#x of *munmap released *", b->mr->lkey);
}

/* The target may be watching its memory, and not its CQ. */
CASE(a_write_with_immediate_data_is_explained_at_once, "local asleep stopped" NATIVE)
{
	HEAR();
	AT(B) {
		RECEIVE(b, 1, 0, 0);
		CHECK_OK(munmap(b->buffer, b->size));
	}
	AT(A) {
		PERFORM(a, SUCCESS, WRITE_IMM, 8);
		SAID("*a request used key %#x of *munmap released *", b->window.rkey);
	}
}

CASE(strict_says_where_the_receive_was_posted, "asleep stopped" NATIVE)
{
	CHECK_OK(setenv("SOFTVERBS_STRICT", "1", true));
	send_to_a_released_receive(false);
	AT(B) {
		SAID_LINES(0);
		EXPECT(b, 1, SUCCESS);
		SAID("*strict: a request used key %#x of *munmap released *(posted in *)", b->mr->lkey);
	}
}

CASE(pages_that_the_program_still_has_are_no_news, ALONE NATIVE)
{
	HEAR();
	CHECK_OK(mprotect(b->buffer, b->size, PROT_READ));
	CHECK(mremap(b->buffer, b->size, b->size, MREMAP_MAYMOVE | MREMAP_FIXED, map_blank(b->size)) != MAP_FAILED);
	PERFORM(a, SUCCESS, WRITE, 8);
	SAID_LINES(0);
}

/* Passes by itself. The next case runs it under the launcher. */
CASE(stale, ALONE NATIVE)
{
	CONNECT();
	CHECK_OK(madvise(a->buffer, a->size, MADV_DONTNEED));
	PERFORM(a, SUCCESS, WRITE, 8);
}

CASE(strict_fails_the_run, ALONE NATIVE)
{
	struct output run = softverbs("run --strict -- \"$0\" orphans::stale local");

	CHECK_EQ(run.status, 1);
	SHOWS(run.text, "*strict: a request used key *madvise released *");
}
