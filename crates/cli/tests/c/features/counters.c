/* Completion counters. */
#include <stdlib.h>
#include <sys/mman.h>

#include "newer.h"
#include "said.h"

enum { REQUESTS, BYTES };
enum { SENDS = 1, RECEIVES = 2, READS = 4, WRITES = 16, REMOTE_WRITES = 32 };

static void *create(const struct end *end, uint32_t type)
{
	return MUST(create_counter(end->context, (uint32_t[]){0, type, 0}));
}

static int attach(const struct end *end, void *counter, uint32_t operations)
{
	return attach_counter(end->qp, counter, (uint32_t[]){0, operations});
}

static uint64_t value(int (*read)(void *, uint64_t *), void *counter)
{
	uint64_t result;

	CHECK_OK(read(counter, &result));
	return result;
}

CASE(each_kind_of_request_is_counted, PAIRED " asleep+valgrind")
{
	void *sent = NULL, *fetched = NULL, *received = NULL;

	OPEN();
	AT(A) {
		CHECK_OK(attach(a, sent = create(a, REQUESTS), SENDS | WRITES));
		CHECK_OK(attach(a, fetched = create(a, BYTES), READS));
	}
	AT(B) CHECK_OK(attach(b, received = create(b, BYTES), RECEIVES));
	pair_connect();
	AT(B) for (int id = 0; id < 3; id++)
		RECEIVE(b, id, 0, KIB);
	AT(A) {
		fill(a->buffer, 100, 1);
		POST(a, SEND, 100, .unsignalled = true);
		POST(a, WRITE, 8, .remote_offset = KIB, .unsignalled = true);
		POST(a, READ, 100, .offset = KIB, .unsignalled = true);
		WAIT_UNTIL(value(read_counter, fetched) == 100);
		CHECK_PATTERN(a->buffer + KIB, 100, 1);
		CHECK_EQ(value(read_counter, sent), 2);
	}
	AT(B) {
		WAIT_UNTIL(value(read_counter, received) == 100);
		CHECK_PATTERN(b->buffer, 100, 1);
	}
	AT(A) {
		PERFORM(a, REM_ACCESS_ERR, WRITE, 8, .remote_offset = b->size);
		CHECK(value(read_counter, sent) == 2 && value(read_errors, sent) == 1);
	}
	AT(B) {
		WAIT_UNTIL(value(read_errors, received) == 2);
		CHECK_EQ(destroy_counter(received), EBUSY);
		end_destroy_qp(b);
		CHECK_OK(destroy_counter(received));
	}
}

CASE(a_counted_request_gives_its_buffer_back, "asleep+valgrind")
{
	void *counter = NULL;

	CHECK_OK(setenv("SOFTVERBS_STRICT", "1", true));
	OPEN();
	AT(A) CHECK_OK(attach(a, counter = create(a, REQUESTS), SENDS));
	AT(B) CHECK_OK(attach(b, counter = create(b, REQUESTS), RECEIVES));
	pair_connect();
	AT(B) RECEIVE(b, 0, 0, KIB);
	AT(A) {
		fill(a->buffer, 100, 1);
		POST(a, SEND, 100);
		WAIT_UNTIL(value(read_counter, counter) == 1);
		fill(a->buffer, 100, 2);
		EXPECT(a, 0, SUCCESS);
	}
	AT(B) {
		WAIT_UNTIL(value(read_counter, counter) == 1);
		CHECK_PATTERN(b->buffer, 100, 1);
		EXPECT(b, 0, SUCCESS);
	}
}

CASE(polling_a_counted_receive_ends_no_other, ALONE)
{
	CHECK_OK(setenv("SOFTVERBS_STRICT", "1", true));
	listen_in();
	OPEN();
	CHECK_OK(attach(b, create(b, REQUESTS), RECEIVES));
	pair_connect();
	RECEIVE(b, 7, 0, 8);
	RECEIVE(b, 7, 8, 8);
	PERFORM(a, SUCCESS, SEND, 8);
	EXPECT(b, 7, SUCCESS);
	SAID_LINES(0);
	end_deregister(b);
	CHECK_OK(receive_list(b, 8, NULL, 0));
	SAID("*strict: a receive (wr_id 7) *was deregistered before its completion was polled*");
}

CASE(a_counted_receive_of_orphaned_pages_is_explained_without_a_poll, ALONE NATIVE)
{
	listen_in();
	OPEN();
	CHECK_OK(attach(b, create(b, REQUESTS), RECEIVES));
	pair_connect();
	RECEIVE(b, 1, 0, 8);
	CHECK_OK(munmap(b->buffer, b->size));
	PERFORM(a, SUCCESS, SEND, 8);
	SAID("*a request used key %#x of *munmap released *", b->mr->lkey);
}

CASE(values_are_set_and_wrap, ALONE)
{
	OPEN();
	void *counter = create(a, REQUESTS);

	CHECK_OK(set_counter(counter, UINT64_MAX));
	CHECK_OK(set_errors(counter, 5));
	CHECK_OK(add_to_counter(counter, 3));
	CHECK_OK(add_to_errors(counter, 4));
	CHECK(value(read_counter, counter) == 2 && value(read_errors, counter) == 9);
}

struct caps {
	uint64_t max_value;
	uint32_t max_counters, operations;
};

CASE(bad_attachments_are_refused, ALONE)
{
	struct caps caps;

	OPEN();
	void *counter = create(a, REQUESTS);

	CHECK_OK(query_counter_caps(a->context, &caps, sizeof caps));
	CHECK_EQ(caps.operations, SENDS | RECEIVES | READS | WRITES);
	CHECK_EQ(attach(a, counter, REMOTE_WRITES), EOPNOTSUPP);
	CHECK_EQ(attach(b, counter, SENDS), EINVAL);
	CHECK_OK(attach(a, counter, SENDS));
	CHECK_EQ(attach(a, create(a, BYTES), SENDS | READS), EBUSY);
	pair_connect();
	CHECK_EQ(attach(a, counter, READS), EINVAL);
}

CASE(there_are_as_many_as_advertised, ALONE NATIVE)
{
	struct caps caps;

	OPEN();
	CHECK_OK(query_counter_caps(a->context, &caps, sizeof caps));
	for (uint32_t i = 0; i < caps.max_counters; i++)
		create(a, REQUESTS);
	CHECK_FAILS(create_counter(a->context, (uint32_t[3]){0}), NULL, ENOMEM);
}
