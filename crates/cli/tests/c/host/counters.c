/* hw_counters. A is on the first adapter, and B on the second where there is one. */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "said.h"

#define LINKS(peer) peer "+two_devices " peer "+two_devices+ethernet"
#define HOSTS LINKS("asleep") " stopped+two_devices" WIRED

static long read_count(const char *path)
{
	FILE *file = MUST(fopen(path, "r"));
	long count;

	CHECK_EQ(fscanf(file, "%ld\n", &count), 1);
	CHECK_OK(fclose(file));
	return count;
}

/* Call it in the end's own process, which under --wire is on another host. */
static long counter(const struct end *end, const char *name)
{
	char path[256];

	snprintf(path, sizeof path, "/sys/class/infiniband/%s/ports/1/hw_counters/%s",
		 ibv_get_device_name(end->context->device), name);
	return read_count(path);
}

static void open_apart(struct options options)
{
	struct options of_b = options;

	of_b.device = atoi(getenv("SOFTVERBS_DEVICES")) - 1;
	pair_open(options, of_b);
	pair_connect();
}

/* Traffic is counted a moment after it has gone by. */
#define BECOMES(end, name, value)                                                                 \
	do {                                                                                      \
		WAIT_UNTIL(counter(end, name) >= (value));                                        \
		CHECK_EQ(counter(end, name), value);                                              \
	} while (0)

CASE(a_missing_receive, HOSTS)
{
	long *naks = shared(sizeof *naks);

	open_apart(OPTIONS(.finite_rnr = true));
	AT(A) {
		PERFORM(a, RNR_RETRY_EXC_ERR, SEND, 8);
		CHECK_THAT(*naks = counter(a, "rnr_nak_retry_err"), >, 0);
		CHECK_EQ(counter(a, "req_rnr_retries_exceeded"), 1);
		CHECK_EQ(counter(a, "req_cqe_error"), 1);
		CHECK_EQ(counter(a, "out_of_buffer"), 0);
	}
	AT(B) {
		CHECK_EQ(counter(b, "out_of_buffer"), *naks);
		CHECK_EQ(counter(b, "rnr_nak_retry_err"), 0);
	}
}

CASE(a_silent_peer, LINKS("asleep") WIRED)
{
	open_apart(OPTIONS(.impatient = true));
	AT(B) end_destroy_qp(b);
	AT(A) {
		POST(a, WRITE, 8, .id = 1);
		POST(a, WRITE, 8, .id = 2);
		EXPECT(a, 1, RETRY_EXC_ERR);
		EXPECT(a, 2, WR_FLUSH_ERR);
		CHECK_THAT(counter(a, "local_ack_timeout_err"), >, 0);
		CHECK_EQ(counter(a, "req_transport_retries_exceeded"), 1);
		CHECK_EQ(counter(a, "req_cqe_flush_error"), 1);
		CHECK_EQ(counter(a, "req_cqe_error"), 2);
	}
}

CASE(a_wrong_key, HOSTS)
{
	open_apart(OPTIONS());
	AT(B) RECEIVE(b, 7, 0, 8);
	AT(A) {
		b->window.rkey ^= 1;
		PERFORM(a, REM_ACCESS_ERR, WRITE, 8);
		CHECK_EQ(counter(a, "req_remote_access_errors"), 1);
	}
	AT(B) {
		EXPECT(b, 7, WR_FLUSH_ERR);
		CHECK_EQ(counter(b, "resp_remote_access_errors"), 1);
		CHECK_EQ(counter(b, "resp_cqe_flush_error"), 1);
	}
}

CASE(a_short_receive, HOSTS)
{
	open_apart(OPTIONS());
	AT(B) RECEIVE(b, 1, 0, 8);
	AT(A) {
		PERFORM(a, REM_INV_REQ_ERR, SEND, 9);
		CHECK_EQ(counter(a, "req_remote_invalid_request"), 1);
	}
	AT(B) {
		CHECK_EQ(counter(b, "resp_local_length_error"), 1);
		CHECK_EQ(counter(b, "resp_cqe_error"), 1);
	}
}

CASE(requests_are_counted_where_they_arrive, HOSTS)
{
	open_apart(OPTIONS(.size = MIB));
	AT(A) {
		PERFORM(a, SUCCESS, WRITE, 8);
		PERFORM(a, SUCCESS, WRITE, 100 * KIB);
		PERFORM(a, SUCCESS, READ, 64);
		for (int i = 0; i < 3; i++)
			PERFORM(a, SUCCESS, FETCH_ADD, 8);
	}
	AT(B) {
		/* On the wire, a request that a busy machine has delayed may come twice. */
		WAIT_UNTIL(counter(b, "rx_atomic_requests") >= 3);
		if (!counter(b, "duplicate_request")) {
			BECOMES(b, "rx_write_requests", 2);
			BECOMES(b, "rx_read_requests", 1);
			BECOMES(b, "rx_atomic_requests", 3);
		}
		CHECK_EQ(counter(b, "out_of_buffer") + counter(b, "resp_cqe_error"), 0);
	}
	AT(A) CHECK_EQ(counter(a, "rx_write_requests") + counter(a, "req_cqe_error"), 0);
}

CASE(efa_counts_the_bytes_of_datagrams, "local+efa")
{
	CONNECT(.type = IBV_QPT_UD, .frugal = true, .global = true);
	RECEIVE(b, 1, 0, KIB);
	PERFORM(a, SUCCESS, SEND, 100);
	BECOMES(a, "send_wrs", 1);
	BECOMES(a, "send_bytes", 100);
	BECOMES(b, "recv_bytes", 100);
}

static void count_missing_receive(const char *at_requester, const char *at_responder)
{
	CONNECT(.finite_rnr = true, .frugal = true);
	PERFORM(a, RNR_RETRY_EXC_ERR, SEND, 8);
	CHECK_THAT(counter(a, at_requester), >, 0);
	CHECK_EQ(counter(b, at_responder), counter(a, at_requester));
	CHECK_FAILS(access("/sys/class/infiniband/soft0", F_OK), -1, ENOENT);
}

CASE(names_of_mlx4, "local+mlx4") { count_missing_receive("sq_num_rnr", "rq_num_rnr"); }
CASE(names_of_bnxt_re, "local+bnxt_re") { count_missing_receive("rnr_naks_rcvd", "rx_out_of_buffer"); }
CASE(names_of_hfi1, "local+hfi1") { count_missing_receive("RnrNak", "RcResend"); }

CASE(a_driver_without_them_has_no_directory, "local+mthca")
{
	glob_t found;

	CHECK_OK(glob("/sys/class/infiniband/*/ports/1/counters", 0, NULL, &found));
	CHECK_EQ(glob("/sys/class/infiniband/*/ports/1/hw_counters", 0, NULL, &found), GLOB_NOMATCH);
}

CASE(they_are_live_by_a_relative_path, ALONE)
{
	CHECK_OK(chdir("/sys/class/infiniband/soft0/ports/1/hw_counters"));
	CHECK_EQ(read_count("out_of_buffer"), 0);
	CONNECT(.finite_rnr = true);
	PERFORM(a, RNR_RETRY_EXC_ERR, SEND, 8);
	CHECK_THAT(read_count("out_of_buffer"), >, 0);
}
