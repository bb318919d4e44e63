/*
 * XRC. A has the initiator, and B a target QP and an SRQ, in a domain that A can open too,
 * unless it is another host.
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "said.h"

static struct {
	char path[256];
	uint32_t srqn[2];
} *known;
static struct ibv_xrcd *domains[2];

static struct ibv_xrcd *open_domain(struct end *end, int flags)
{
	int fd = open(known->path, O_RDONLY);
	struct ibv_xrcd_init_attr attr = {IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, fd, flags};
	struct ibv_xrcd *xrcd = ibv_open_xrcd(end->context, &attr);

	CHECK_OK(close(fd));
	return xrcd;
}

static uint32_t create_srq(struct end *end, struct ibv_xrcd *xrcd)
{
	uint32_t number;
	struct ibv_srq_init_attr_ex attr = {
		.attr = {.max_wr = 64, .max_sge = 1},
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
		.srq_type = IBV_SRQT_XRC,
		.pd = end->pd,
		.xrcd = xrcd,
		.cq = end->cq,
	};

	end->srq = MUST(ibv_create_srq_ex(end->context, &attr));
	CHECK_OK(ibv_get_srq_num(end->srq, &number));
	return number;
}

static struct ibv_qp *open_target(struct ibv_xrcd *xrcd, uint32_t number)
{
	struct ibv_qp_open_attr attr = {
		IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE, number, xrcd, NULL, IBV_QPT_XRC_RECV};

	return ibv_open_qp(xrcd->context, &attr);
}

static void replace_qp(struct end *end, struct ibv_qp_init_attr_ex attr)
{
	end_destroy_qp(end);
	end->qp = MUST(ibv_create_qp_ex(end->context, &attr));
	end->qpn = end->qp->qp_num;
}

/* Both ends are raised with the attributes of RC, as programs do. */
static void connect_xrc_with(bool impatient)
{
	known = shared(sizeof *known);
	OPEN(.size = 256 * KIB, .impatient = impatient);
	AT(B) {
		snprintf(known->path, sizeof known->path, "%s/xrcd-XXXXXX", getenv("HOME"));
		CHECK_OK(close(mkstemp(known->path)));
		domains[B] = MUST(open_domain(b, O_CREAT | O_EXCL));
		known->srqn[B] = create_srq(b, domains[B]);
		replace_qp(b, (struct ibv_qp_init_attr_ex){
			.qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = domains[B]});
	}
	AT(A) {
		domains[A] = MUST(open_domain(a, getenv("SOFTVERBS_WIRE") ? O_CREAT : 0));
		replace_qp(a, (struct ibv_qp_init_attr_ex){
			.qp_type = IBV_QPT_XRC_SEND, .comp_mask = IBV_QP_INIT_ATTR_PD, .pd = a->pd,
			.send_cq = a->cq, .cap = {.max_send_wr = 64, .max_send_sge = 1}});
		end_raise(a, IBV_QPS_RTS);
	}
	AT(B) end_raise(b, IBV_QPS_RTR);
}

/* Another host answers only when its process gets a processor. */
static void connect_xrc(void)
{
	connect_xrc_with(!getenv("SOFTVERBS_WIRE"));
}

static void post_to(uint32_t srqn, struct work work)
{
	struct request request;

	prepare(&request, a, work);
	request.wr.qp_type.xrc.remote_srqn = srqn;
	CHECK_OK(submit(a, &request));
}

static void perform_at(uint32_t srqn, struct work work, enum ibv_wc_status status)
{
	post_to(srqn, work);
	expect(HERE, a, 0, status);
}

#define ROCE "asleep+mlx5+ethernet stopped+mlx5+ethernet" NATIVE
#define IPV4_V1 "2"
#define IPV4_V2 "3"

static void write_by(const char *initiator, const char *target, enum ibv_wc_status status)
{
	CHECK_OK(setenv("RDMA_GID", here(A) ? initiator : target, true));
	connect_xrc_with(status != IBV_WC_SUCCESS);
	AT(A) perform_at(known->srqn[B], WORK(WRITE, 8), status);
}

CASE(ends_of_one_roce_version_connect, ROCE)
{
	write_by(IPV4_V1, IPV4_V1, IBV_WC_SUCCESS);
	write_by(IPV4_V2, IPV4_V2, IBV_WC_SUCCESS);
}

CASE(ends_of_different_roce_versions_do_not, ROCE)
{
	listen_in();
	write_by(IPV4_V1, IPV4_V2, IBV_WC_RETRY_EXC_ERR);
	AT(A) SAID("*it is sent by RoCE v1, but * is connected by RoCE v2; *");
	write_by(IPV4_V2, IPV4_V1, IBV_WC_RETRY_EXC_ERR);
}

CASE(an_injected_remote_error_breaks_the_target, "local asleep stopped" WIRED)
{
	connect_xrc();
	AT(A) {
		CHECK_OK(softverbs("fault add error,op=write,status=REM_ACCESS_ERR").status);
		perform_at(known->srqn[B], WORK(WRITE, 8), IBV_WC_REM_ACCESS_ERR);
	}
	AT(B) {
		CHECK(EXPECT_EVENT(b, QP_ACCESS_ERR).element.qp == b->qp);
		CHECK_EQ(end_state(b), IBV_QPS_ERR);
	}
}

CASE(carries_every_operation, PAIRED WIRED LOSSY)
{
	enum { LENGTH = 100 * KIB };

	connect_xrc();
	AT(B) RECEIVE(b, 1, 0, LENGTH);
	AT(A) {
		fill(a->buffer, LENGTH, 1);
		perform_at(known->srqn[B], WORK(SEND_IMM, LENGTH), IBV_WC_SUCCESS);
		perform_at(known->srqn[B], WORK(WRITE, LENGTH, .remote_offset = LENGTH), IBV_WC_SUCCESS);
		perform_at(known->srqn[B], WORK(READ, LENGTH, .offset = LENGTH), IBV_WC_SUCCESS);
		perform_at(known->srqn[B], WORK(FETCH_ADD, 8, .offset = 2 * LENGTH), IBV_WC_SUCCESS);
		CHECK_PATTERN(a->buffer + LENGTH, LENGTH, 1);
		CHECK_PATTERN(a->buffer + 2 * LENGTH, 8, 1);
	}
	AT(B) {
		struct ibv_wc wc = EXPECT(b, 1, SUCCESS);

		CHECK(wc.qp_num == b->qpn && wc.byte_len == LENGTH && wc.wc_flags == IBV_WC_WITH_IMM);
		CHECK_PATTERN(b->buffer, LENGTH, 1);
		CHECK_PATTERN(b->buffer + LENGTH, LENGTH, 1);
		CHECK(EXPECT_EVENT(b, COMM_EST).element.qp == b->qp);
	}
}

CASE(takes_the_time_of_its_cables, "local+slow asleep+slow")
{
	connect_xrc();
	AT(A) {
		double start = now();

		perform_at(known->srqn[B], WORK(WRITE, 100 * KIB), IBV_WC_SUCCESS);
		CHECK_THAT((now() - start) * 1e6, >=, slow_us(4, 100 * KIB));
	}
}

CASE(one_connection_fills_the_srqs_of_two_processes, PAIRED " asleep+timed")
{
	enum { ROUNDS = 20, ARRIVALS = 128 * KIB };

	connect_xrc();
	AT(B) for (int i = 0; i < ROUNDS; i++)
		RECEIVE(b, 1, i * KIB, KIB);
	AT(A) {
		known->srqn[A] = create_srq(a, domains[A]);
		for (int i = 0; i < ROUNDS; i++) {
			fill(a->buffer + i * KIB, KIB, i);
			RECEIVE(a, 1, ARRIVALS + i * KIB, KIB);
			post_to(known->srqn[B], WORK(SEND, KIB, .offset = i * KIB, .unsignalled = true));
			post_to(known->srqn[A], WORK(SEND, KIB, .offset = i * KIB, .unsignalled = true));
		}
		for (int i = 0; i < ROUNDS; i++) {
			CHECK_EQ(EXPECT(a, 1, SUCCESS).qp_num, b->qpn);
			CHECK_PATTERN(a->buffer + ARRIVALS + i * KIB, KIB, i);
		}
	}
	AT(B) for (int i = 0; i < ROUNDS; i++) {
		EXPECT(b, 1, SUCCESS);
		CHECK_PATTERN(b->buffer + i * KIB, KIB, i);
	}
}

enum { TURNS = 60, PIECE = 4 * KIB + 4 };

static void expect_every_other_piece(struct end *end, int first)
{
	for (int i = first; i < TURNS; i += 2) {
		CHECK_EQ(EXPECT(end, i, SUCCESS).qp_num, b->qpn);
		CHECK_PATTERN(end->buffer + i * PIECE, PIECE, i);
	}
	EXPECT_NOTHING(end);
}

/* A further process of B's host, which has an SRQ in the domain but no handle on the target. */
static void serve_second_srq(void)
{
	struct end end = {0};

	end_open(&end, OPTIONS(.size = 256 * KIB));
	uint32_t number = create_srq(&end, MUST(open_domain(&end, 0)));

	for (int i = 1; i < TURNS; i += 2)
		RECEIVE(&end, i, i * PIECE, PIECE);
	__atomic_store_n(&known->srqn[A], number, __ATOMIC_RELEASE);
	expect_every_other_piece(&end, 1);
}

CASE(two_processes_of_one_host_take_turns, "asleep" WIRED LOSSY)
{
	pid_t second = 0;

	connect_xrc();
	AT(B) {
		second = spawn(serve_second_srq);
		for (int i = 0; i < TURNS; i += 2)
			RECEIVE(b, i, i * PIECE, PIECE);
		WAIT_UNTIL(__atomic_load_n(&known->srqn[A], __ATOMIC_ACQUIRE));
	}
	AT(A) {
		for (int i = 0; i < TURNS; i++) {
			fill(a->buffer + i * PIECE, PIECE, i);
			post_to(known->srqn[i % 2 ? A : B], WORK(SEND, PIECE, .id = i, .offset = i * PIECE));
		}
		for (int i = 0; i < TURNS; i++)
			EXPECT(a, i, SUCCESS);
	}
	AT(B) {
		expect_every_other_piece(b, 0);
		CHECK_OK(wait_status(second));
	}
}

CASE(an_srq_outside_the_domain_breaks_the_target, PAIRED WIRED)
{
	for (int exists = 0; exists < 2; exists++) {
		connect_xrc();
		AT(B) {
			struct ibv_xrcd_init_attr private = {IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT};

			known->srqn[B] = exists ? create_srq(b, MUST(ibv_open_xrcd(b->context, &private))) : 0x123456;
			RECEIVE(b, 1, 0, 8);
		}
		AT(A) perform_at(known->srqn[B], WORK(SEND, 8), IBV_WC_REM_INV_REQ_ERR);
		AT(B) {
			CHECK(EXPECT_EVENT(b, QP_REQ_ERR).element.qp == b->qp);
			CHECK_EQ(end_state(b), IBV_QPS_ERR);
			CHECK_UNTOUCHED(b);
		}
	}
}

CASE(a_wrong_srq_number_is_explained, ALONE)
{
	listen_in();
	connect_xrc();
	perform_at(0x123456, WORK(SEND, 8), IBV_WC_REM_INV_REQ_ERR);
	SAID("*IBV_WC_REM_INV_REQ_ERR: the XRC domain of " QPN " * has no SRQ 0x123456;*", b->qpn);
	SHOWS(softverbs("status").text, "  0x%06x *XRC_RECV *", b->qpn);
}

CASE(an_empty_srq_and_a_busy_domain_are_explained, ALONE)
{
	listen_in();
	connect_xrc();
	post_to(known->srqn[B], WORK(SEND, 8));
	SAID("*XRC SRQ 0x%06x of * has no receive posted;*", known->srqn[B]);
	CHECK_EQ(ibv_close_xrcd(domains[B]), EBUSY);
	SAID("*ibv_close_xrcd failed with EBUSY: *first destroy its SRQs and target QPs");
}

CASE(keys_are_checked_against_the_domain_of_the_srq, PAIRED WIRED)
{
	connect_xrc();
	AT(B) b->window.rkey = MUST(ibv_reg_mr(MUST(ibv_alloc_pd(b->context)), b->buffer, 8, FULL_ACCESS))->rkey;
	AT(A) perform_at(known->srqn[B], WORK(WRITE, 8), IBV_WC_REM_ACCESS_ERR);
	AT(B) CHECK_UNTOUCHED(b);
}

CASE(a_target_lasts_until_its_last_handle_goes, "asleep")
{
	struct ibv_qp *handle = NULL;

	connect_xrc();
	AT(A) {
		known->srqn[A] = create_srq(a, domains[A]);
		handle = MUST(open_target(domains[A], b->qpn));
		CHECK_EQ(handle->state, IBV_QPS_RTR);
		peer_kill();
		RECEIVE(a, 1, KIB, 8);
		post_to(known->srqn[A], WORK(SEND, 8, .unsignalled = true));
		EXPECT(a, 1, SUCCESS);
		CHECK_OK(ibv_destroy_qp(handle));
		CHECK_FAILS(open_target(domains[A], b->qpn), NULL, EINVAL);
		perform_at(known->srqn[A], WORK(SEND, 8), IBV_WC_RETRY_EXC_ERR);
	}
}

CASE(a_dead_target_is_a_timeout, "asleep")
{
	connect_xrc();
	AT(A) {
		perform_at(known->srqn[B], WORK(WRITE, 8), IBV_WC_SUCCESS);
		peer_kill();
		perform_at(known->srqn[B], WORK(WRITE, 8), IBV_WC_RETRY_EXC_ERR);
	}
}

CASE(an_srq_reports_its_limit_and_takes_its_completions_along, PAIRED WIRED)
{
	connect_xrc();
	AT(B) {
		RECEIVE(b, 1, 0, 8);
		CHECK_OK(ibv_modify_srq(b->srq, &(struct ibv_srq_attr){.srq_limit = 1}, IBV_SRQ_LIMIT));
	}
	AT(A) perform_at(known->srqn[B], WORK(SEND, 8), IBV_WC_SUCCESS);
	AT(B) {
		CHECK(EXPECT_EVENT(b, SRQ_LIMIT_REACHED).element.srq == b->srq);
		CHECK_OK(ibv_destroy_srq(b->srq));
		EXPECT_NOTHING(b);
	}
}

CASE(domains_follow_their_file_and_their_users, ALONE)
{
	connect_xrc();
	CHECK_FAILS(open_domain(a, O_CREAT | O_EXCL), NULL, EINVAL);
	CHECK_EQ(receive(a, 0, 0, 8), EINVAL);
	CHECK_EQ(post(b, WORK(SEND, 8)), EINVAL);
	CHECK_OK(ibv_close_xrcd(domains[A]));
	CHECK_EQ(ibv_close_xrcd(domains[B]), EBUSY);
	end_destroy_qp(b);
	CHECK_EQ(ibv_close_xrcd(domains[B]), EBUSY);
	CHECK_EQ(ibv_destroy_cq(b->cq), EBUSY);
	CHECK_OK(ibv_destroy_srq(b->srq));
	CHECK_OK(ibv_close_xrcd(domains[B]));
	CHECK_FAILS(open_domain(a, 0), NULL, EAGAIN);
}

/* Gives B alone a fault rule. */
static void strike_target(const char *action)
{
	char command[64];

	AT(B) {
		snprintf(command, sizeof command, "fault add %s,process=%d", action, getpid());
		CHECK_EQ(softverbs(command).status, 0);
	}
}

CASE(nothing_reaches_an_srq_whose_port_is_down, "asleep" WIRED)
{
	connect_xrc_with(true);
	strike_target("port-down");
	AT(B) EXPECT_EVENT(b, PORT_ERR);
	AT(A) perform_at(known->srqn[B], WORK(READ, 8), IBV_WC_RETRY_EXC_ERR);
}

CASE(a_failed_adapter_is_a_timeout, "asleep")
{
	connect_xrc();
	strike_target("device-fatal");
	AT(B) {
		EXPECT_EVENT(b, DEVICE_FATAL);
		/* The queues follow a moment after the event. */
		WAIT_UNTIL(!strstr(softverbs("status").text, "RTR"));
	}
	AT(A) perform_at(known->srqn[B], WORK(READ, 8), IBV_WC_RETRY_EXC_ERR);
}

CASE(an_overrun_breaks_the_target, "local asleep")
{
	connect_xrc();
	AT(B) {
		b->cq = MUST(ibv_create_cq(b->context, 1, NULL, NULL, 0));
		CHECK_THAT(b->cq->cqe, <, 64);
		known->srqn[B] = create_srq(b, domains[B]);
		for (int i = 0; i < 64; i++)
			RECEIVE(b, 1, 0, 8);
	}
	AT(A) for (int i = 0; i < 64; i++)
		post_to(known->srqn[B], WORK(SEND, 8));
	AT(B) {
		EXPECT_EVENT(b, CQ_ERR);
		WAIT_UNTIL(end_state(b) == IBV_QPS_ERR);
	}
}

CASE(events_reach_every_handle, "local asleep polling stopped")
{
	struct ibv_qp *handle = NULL;

	connect_xrc();
	AT(A) {
		handle = MUST(open_target(domains[A], b->qpn));
		perform_at(known->srqn[B], WORK(WRITE, 8), IBV_WC_SUCCESS);
		CHECK(EXPECT_EVENT(a, COMM_EST).element.qp == handle);
		perform_at(known->srqn[B], WORK(WRITE, 8, .remote_offset = b->size), IBV_WC_REM_ACCESS_ERR);
		CHECK(EXPECT_EVENT(a, QP_ACCESS_ERR).element.qp == handle);
		CHECK(!readable(a->context->async_fd, 0));
	}
	AT(B) {
		CHECK(EXPECT_EVENT(b, COMM_EST).element.qp == b->qp);
		CHECK(EXPECT_EVENT(b, QP_ACCESS_ERR).element.qp == b->qp);
	}
}

CASE(every_handle_shows_the_address, "local asleep asleep+ethernet")
{
	connect_xrc();
	AT(B) {
		b->options.global = true;
		end_move(b, IBV_QPS_RESET);
		end_move(b, IBV_QPS_INIT);
		struct transition move = end_transition(b, IBV_QPS_RTR);

		move.attr.ah_attr.sl = 3;
		move.attr.ah_attr.grh.flow_label = 0xabcde;
		move.attr.ah_attr.grh.traffic_class = 0x60;
		CHECK_OK(ibv_modify_qp(b->qp, &move.attr, move.mask));
	}
	AT(A) {
		struct ibv_qp_init_attr init;
		struct ibv_qp_attr attr;

		CHECK_OK(ibv_query_qp(MUST(open_target(domains[A], b->qpn)), &attr, IBV_QP_AV, &init));
		CHECK(attr.ah_attr.is_global && attr.ah_attr.port_num == PORT);
		CHECK(attr.ah_attr.dlid == a->lid && attr.ah_attr.sl == 3);
		CHECK(attr.ah_attr.grh.flow_label == 0xabcde && attr.ah_attr.grh.traffic_class == 0x60);
		CHECK_EQ(attr.ah_attr.grh.hop_limit, 1);
		CHECK_OK(memcmp(&attr.ah_attr.grh.dgid, &a->gid, sizeof a->gid));
	}
}

enum ending { BY_ERROR, BY_RESET, BY_DESTRUCTION };

/* A fills its own SRQ through B's target, but cannot read the second half of what it sends. */
static void interrupt_message(enum ending ending)
{
	enum { LENGTH = 256 * KIB };

	connect_xrc();
	AT(A) {
		uint8_t *from = map_blank(LENGTH);
		struct ibv_mr *mr = MUST(ibv_reg_mr(a->pd, from, LENGTH, IBV_ACCESS_ON_DEMAND));

		fill(from, LENGTH, 1);
		CHECK_OK(mprotect(from + LENGTH / 2, LENGTH / 2, PROT_NONE));
		known->srqn[A] = create_srq(a, domains[A]);
		RECEIVE(a, 1, 0, LENGTH);
		RECEIVE(a, 2, 0, 8);
		perform_at(known->srqn[A], WORK(SEND, LENGTH, .mr = mr), IBV_WC_LOC_PROT_ERR);
		CHECK_PATTERN(a->buffer, KIB, 1);
	}
	AT(B) {
		if (ending == BY_DESTRUCTION)
			end_destroy_qp(b);
		else
			end_move(b, ending == BY_ERROR ? IBV_QPS_ERR : IBV_QPS_RESET);
	}
	AT(A) {
		CHECK_EQ(EXPECT(a, 1, WR_FLUSH_ERR).qp_num, b->qpn);
		/* The other receive is still the SRQ's. */
		EXPECT_NOTHING(a);
	}
}

CASE(a_target_that_fails_in_mid_message_flushes_its_receive, "local asleep polling" NATIVE)
{
	interrupt_message(BY_ERROR);
}

CASE(so_does_one_that_is_reset, "local asleep polling" NATIVE)
{
	interrupt_message(BY_RESET);
}

CASE(so_does_one_that_is_destroyed, "local asleep polling" NATIVE)
{
	interrupt_message(BY_DESTRUCTION);
}
