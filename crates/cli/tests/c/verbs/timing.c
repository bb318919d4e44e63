/*
 * Cables with a rate and a delay. A busy machine can make anything late, so the cases check that nothing
 * is early, and that what must happen does in the end.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "said.h"

#define EVERYWHERE "local+slow polling+slow stopped+slow asleep+slow+ethernet asleep+slow+two_devices"

static int last_device(void) { return atoi(getenv("SOFTVERBS_DEVICES")) - 1; }

static void connect_ends(struct options options)
{
	struct options of_b = options;

	of_b.device = last_device();
	pair_open(options, of_b);
	pair_connect();
}

static long microseconds_since(double start) { return (now() - start) * 1e6; }

/* For this side's adapters, which it has yet to open. */
static void set_cable(enum side side, const char *rate, const char *delay)
{
	if (here(side))
		CHECK_OK(setenv("SOFTVERBS_RATE", rate, true) | setenv("SOFTVERBS_DELAY", delay, true));
}

static long time_of(enum ibv_wr_opcode opcode, size_t length)
{
	double start = now();

	PERFORM(a, SUCCESS, opcode, length);
	return microseconds_since(start);
}

CASE(a_request_and_its_answer_take_four_delays_and_their_bytes, EVERYWHERE)
{
	connect_ends(OPTIONS(.size = 256 * KIB));
	check_traffic();
	AT(B) RECEIVE(b, 1, 0, 256 * KIB);
	AT(A) {
		CHECK_THAT(time_of(WRITE, 0), >=, slow_us(4, 0));
		CHECK_THAT(time_of(FETCH_ADD, 8), >=, slow_us(4, 8));
		CHECK_THAT(time_of(WRITE, 256 * KIB), >=, slow_us(4, 256 * KIB));
		CHECK_THAT(time_of(READ, 256 * KIB), >=, slow_us(4, 256 * KIB));
		CHECK_THAT(time_of(SEND, 256 * KIB), >=, slow_us(4, 256 * KIB));
	}
}

static void arrives_after_two_delays(enum ibv_qp_type type, size_t length)
{
	double *posted = shared(sizeof *posted);

	connect_ends(OPTIONS(.type = type, .size = 128 * KIB));
	AT(B) for (int i = 0; i < 16; i++) RECEIVE(b, i, 0, GRH_SIZE + length);
	meet();
	if (here(A)) {
		*posted = now();
		for (int i = 0; i < 16; i++)
			POST(a, SEND, length);
	}
	for (int i = 0; here(B) && i < 16; i++) {
		EXPECT(b, i, SUCCESS);
		CHECK_THAT(microseconds_since(*posted), >=, slow_us(2, (i + 1) * length));
	}
}

#define RECEIVING "local+slow asleep+slow asleep+slow+ethernet+two_devices"
CASE(rc_sends_arrive_after_two_delays, RECEIVING) { arrives_after_two_delays(IBV_QPT_RC, 40000); }
CASE(uc_sends_arrive_after_two_delays, RECEIVING) { arrives_after_two_delays(IBV_QPT_UC, 40000); }
CASE(datagrams_arrive_after_two_delays, RECEIVING) { arrives_after_two_delays(IBV_QPT_UD, 4096); }

CASE(a_multicast_arrives_after_two_delays, "local+slow local+slow+ethernet")
{
	static const union ibv_gid group = {.raw = {0xff, 0x12, [15] = 1}};
	struct ibv_ah_attr attr = {.grh.dgid = group, .dlid = 0xc001, .is_global = 1, .port_num = PORT};
	struct request request;

	CONNECT(.type = IBV_QPT_UD);
	CHECK_OK(ibv_attach_mcast(b->qp, &group, attr.dlid));
	RECEIVE(b, 1, 0, 8 * KIB);
	PREPARE(&request, a, SEND, 4096);
	request.wr.wr.ud.ah = MUST(ibv_create_ah(a->pd, &attr));
	request.wr.wr.ud.remote_qpn = 0xffffff;
	double start = now();

	CHECK_OK(submit(a, &request));
	EXPECT(b, 1, SUCCESS);
	CHECK_THAT(microseconds_since(start), >=, slow_us(2, 4096));
}

CASE(headers_take_time_too, "local")
{
	set_cable(A, "100kb/s", "0");
	CONNECT();
	/* LRH, BTH, RETH and the two CRCs; then the same with AETH in place of RETH. */
	CHECK_THAT(time_of(WRITE, 0), >=, (42 + 30) * 80);
}

CASE(only_the_receiver_has_a_slow_cable, "asleep asleep+ethernet")
{
	set_cable(B, "100Mb/s", "5ms");
	CONNECT();
	AT(A) CHECK_THAT(time_of(READ, 64 * KIB), >=, slow_us(2, 64 * KIB));
}

CASE(a_refusal_takes_its_way_back, "local+slow asleep+slow")
{
	listen_in();
	CONNECT(.forbidden = IBV_ACCESS_REMOTE_WRITE);
	AT(A) {
		double start = now();

		POST(a, WRITE, 8, .id = 1);
		POST(a, WRITE, 8, .id = 2);
		CHECK_THAT(NEXT_COMPLETION(a).status, !=, IBV_WC_SUCCESS);
		CHECK_THAT(microseconds_since(start), >=, slow_us(4, 8));
		EXPECT(a, 2, WR_FLUSH_ERR);
	}
}

/* Connects A with these members of its attributes in place of the usual ones. */
#define CONNECT_A_WITH(...)                                                                       \
	do {                                                                                      \
		struct transition move;                                                           \
		OPEN(.size = 256 * KIB);                                                          \
		AT(B) end_raise(b, IBV_QPS_RTS);                                                  \
		AT(A) for (int state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {             \
			move = end_transition(a, state);                                          \
			__VA_ARGS__;                                                              \
			CHECK_OK(ibv_modify_qp(a->qp, &move.attr, move.mask));                    \
		}                                                                                 \
	} while (0)

CASE(reads_wait_for_max_rd_atomic, "local+slow")
{
	CONNECT_A_WITH(move.attr.max_rd_atomic = 2);
	double start = now();

	for (int i = 0; i < 6; i++)
		POST(a, READ, 8, .id = i);
	for (int i = 0; i < 6; i++) {
		EXPECT(a, i, SUCCESS);
		CHECK_THAT(microseconds_since(start), >=, slow_us(4 * (i / 2 + 1), 0));
	}
}

enum { TIMEOUT_4_MS = 10 };

CASE(a_path_slower_than_the_timeout_only_costs_retries, "local+slow asleep+slow")
{
	CONNECT_A_WITH(move.attr.timeout = TIMEOUT_4_MS, move.attr.retry_cnt = 4);
	AT(B) memset(b->buffer, 0, 8);
	AT(A) {
		for (int i = 0; i < 2; i++) {
			PERFORM(a, SUCCESS, FETCH_ADD, 8, .compare_add = 1);
			CHECK_EQ(*(uint64_t *)a->buffer, i);
		}
		SHOWS(softverbs("status").text, "*counters: timeouts 8");
	}
}

CASE(a_path_slower_than_all_retries_fails_but_delivers, "local+slow asleep+slow")
{
	listen_in();
	CONNECT_A_WITH(move.attr.timeout = TIMEOUT_4_MS, move.attr.retry_cnt = 3);
	AT(B) RECEIVE(b, 1, 0, 8);
	AT(A) {
		double start = now();

		PERFORM(a, RETRY_EXC_ERR, SEND, 8);
		CHECK_THAT(microseconds_since(start), >=, 4 * 4194);
		SAID("*RETRY_EXC_ERR: its answer needs at least 20.0ms on this path, but timeout 10 and "
		     "retry_cnt 3 give up after 16.8ms; raise the timeout");
	}
	AT(B) EXPECT(b, 1, SUCCESS);
}

CASE(a_packet_slower_than_all_retries_fails, "local")
{
	set_cable(A, "1kb/s", "0");
	listen_in();
	CONNECT_A_WITH(move.attr.timeout = TIMEOUT_4_MS);
	PERFORM(a, RETRY_EXC_ERR, READ, 256 * KIB);
	SAID("*RETRY_EXC_ERR: its share of the links is too small*");
}

CASE(a_dead_peer_is_a_timeout, "asleep+slow")
{
	CONNECT(.impatient = true);
	AT(A) {
		peer_stop();
		POST(a, READ, 64 * KIB, .id = 1);
		peer_kill();
		POST(a, WRITE, 8, .id = 2);
		/* The read may have been served in time. */
		if (NEXT_COMPLETION(a).status == IBV_WC_SUCCESS)
			EXPECT(a, 2, RETRY_EXC_ERR);
		else
			EXPECT(a, 2, WR_FLUSH_ERR);
	}
}

CASE(a_datagram_completes_when_it_leaves_and_arrives_after_its_sender_ends, "asleep")
{
	set_cable(A, "unlimited", "200ms");
	CONNECT(.type = IBV_QPT_UD);
	AT(B) RECEIVE(b, 1, 0, KIB);
	AT(A) {
		struct ibv_wc wc;

		POST(a, SEND, 8);
		CHECK_EQ(ibv_poll_cq(a->cq, 1, &wc), 1);
		end_close(a);
	}
	AT(B) EXPECT(b, 1, SUCCESS);
}

static void limit_holds(enum ibv_qp_type type)
{
	struct ibv_qp_rate_limit_attr limit = {.rate_limit = 10000};
	struct ibv_device_attr_ex device;
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	CONNECT(.type = type);
	AT(B) for (int i = 0; i < 50; i++) RECEIVE(b, i, 0, 2 * KIB);
	AT(A) {
		CHECK_OK(ibv_query_device_ex(a->context, NULL, &device));
		CHECK(ibv_is_qpt_supported(device.packet_pacing_caps.supported_qpts, type));
		CHECK_OK(ibv_modify_qp_rate_limit(a->qp, &limit));
		CHECK_OK(ibv_query_qp(a->qp, &attr, IBV_QP_RATE_LIMIT, &init));
		CHECK_EQ(attr.rate_limit, limit.rate_limit);
		double start = now();

		for (int i = 0; i < 50; i++)
			POST(a, SEND, 1000);
		for (int i = 0; i < 50; i++)
			EXPECT(a, 0, SUCCESS);
		CHECK_THAT(microseconds_since(start), >=, 50 * 800);
	}
	AT(B) for (int i = 0; i < 50; i++) EXPECT(b, i, SUCCESS);
}

CASE(a_rate_limit_holds_on_rc, "local asleep+timed" WIRED) { limit_holds(IBV_QPT_RC); }
CASE(a_rate_limit_holds_on_ud, "local" WIRED) { limit_holds(IBV_QPT_UD); }

CASE(a_rate_limit_can_be_lifted_from_a_request_that_waits, "local")
{
	struct ibv_qp_attr attr = {.rate_limit = 1};

	CONNECT();
	CHECK_OK(ibv_modify_qp(a->qp, &attr, IBV_QP_RATE_LIMIT));
	POST(a, WRITE, 64 * KIB);
	EXPECT_NOTHING(a);
	attr.rate_limit = 0;
	CHECK_OK(ibv_modify_qp(a->qp, &attr, IBV_QP_RATE_LIMIT));
	EXPECT(a, 0, SUCCESS);
}

CASE(an_adapter_that_cannot_pace_refuses, "local+mlx4 local+mlx5")
{
	struct ibv_qp_rate_limit_attr limit = {.rate_limit = 1000};

	listen_in();
	CONNECT(.frugal = true);
	bool is_mlx5 = strstr(ibv_get_device_name(a->context->device), "mlx5");

	CHECK_EQ(ibv_modify_qp_rate_limit(a->qp, &limit), is_mlx5 ? EINVAL : EOPNOTSUPP);
}

CASE(a_static_rate_holds, "local")
{
	CONNECT_A_WITH(move.attr.ah_attr.static_rate = IBV_RATE_2_5_GBPS);
	CHECK_THAT(time_of(WRITE, 256 * KIB), >=, 256 * KIB * 8 / 2500);
}

CASE(ports_report_their_rate, "local local+ethernet")
{
	set_cable(A, "25Gb/s", "0");
	OPEN();
	/* One lane of EDR. */
	CHECK(a->port.active_width == 1 && a->port.active_speed == 32);
	SHOWS(softverbs("run --rate 1% -- cat /sys/class/infiniband/soft0/ports/1/rate").text,
	      "1 Gb/sec (1X SDR)");
}

CASE(a_link_changes_under_a_connection, "asleep+two_devices")
{
	connect_ends(OPTIONS());
	check_traffic();
	AT(A) {
		CHECK_OK(softverbs("fabric link $SOFTVERBS_FABRIC 'softverbs soft1' 1 --delay 5ms").status);
		CHECK_THAT(time_of(READ, 8), >=, slow_us(2, 0));
		CHECK_OK(softverbs("fabric link $SOFTVERBS_FABRIC 'softverbs soft0' 1 --rate 1kb/s").status);
		POST(a, WRITE, 64 * KIB);
		EXPECT_NOTHING(a);
		CHECK_OK(softverbs("fabric link $SOFTVERBS_FABRIC 'softverbs soft0' 1 --rate unlimited").status);
		EXPECT(a, 0, SUCCESS);
	}
}

static long processor_us(void)
{
	struct rusage usage;

	CHECK_OK(getrusage(RUSAGE_SELF, &usage));
	return (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000000 + usage.ru_utime.tv_usec +
	       usage.ru_stime.tv_usec;
}

CASE(waiting_uses_no_processor, "local" NATIVE)
{
	set_cable(A, "1Mb/s", "100ms");
	CONNECT(.channel = true);
	CHECK_OK(ibv_req_notify_cq(a->cq, 0));
	double start = now();
	long before = processor_us();

	POST(a, READ, 64 * KIB);
	CHECK(readable(a->channel->fd, PATIENCE_SECONDS * 1000));
	CHECK_THAT(processor_us() - before, <, microseconds_since(start) / 10);
}

CASE(a_machine_that_cannot_keep_up_says_so_once, "local" NATIVE)
{
	set_cable(A, "100Tb/s", "0");
	listen_in();
	for (int round = 0; round < 2; round++) {
		CONNECT(.size = 64 * MIB);
		for (long spent = 0; spent < 200 * 1000;)
			spent += time_of(WRITE, 64 * MIB);
		pair_close();
	}
	SAID("softverbs: *: this machine cannot keep up with 100Tb/s: *");
}
