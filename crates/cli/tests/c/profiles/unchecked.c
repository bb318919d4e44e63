/* Where providers differ in what they check, and adapters in what they have. */
#include "paths.h"

CASE(a_request_before_rts_waits_for_it, "local+mlx5 asleep+mlx5")
{
	OPEN();
	AT(B) {
		RECEIVE(b, 9, 8, 8);
		end_raise(b, IBV_QPS_RTS);
	}
	AT(A) {
		fill(a->buffer, 8, 1);
		for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
			POST(a, state == IBV_QPS_RTS ? SEND : WRITE, 8, .id = state);
			EXPECT_NOTHING(a);
			end_move(a, state);
		}
		for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
			EXPECT(a, state, SUCCESS);
	}
	AT(B) {
		EXPECT(b, 9, SUCCESS);
		CHECK_PATTERN(b->buffer, 8, 1);
		CHECK_PATTERN(b->buffer + 8, 8, 1);
	}
}

CASE(a_qp_that_is_back_in_reset_refuses, "local+mlx5")
{
	CONNECT();
	end_move(a, IBV_QPS_RESET);
	CHECK_EQ(post(a, WORK(WRITE, 8)), EINVAL);
	CHECK_EQ(receive(a, 1, 0, 8), EINVAL);
	end_move(a, IBV_QPS_INIT);
	POST(a, WRITE, 8);
}

CASE(a_read_on_an_unreliable_qp_fails_in_its_completion, "local+mlx5 local+mlx5+chaos")
{
	static const enum ibv_qp_type types[] = {IBV_QPT_UD, IBV_QPT_UC};

	listen_in();
	for (size_t i = 0; i < COUNT(types); i++) {
		CONNECT(.type = types[i]);
		RECEIVE(b, 9, 0, KIB);
		POST(a, SEND, 8, .id = 1);
		POST(a, i ? FETCH_ADD : READ, 8, .id = 2);
		POST(a, SEND, 8, .id = 3);
		EXPECT(a, 1, SUCCESS);
		CHECK_THAT(EXPECT(a, 2, LOC_QP_OP_ERR).vendor_err, !=, 0);
		EXPECT(a, 3, WR_FLUSH_ERR);
		SAID("*failed with IBV_WC_LOC_QP_OP_ERR: a QP of type %s cannot do IBV_WR_*", i ? "UC" : "UD");
	}
}

CASE(a_group_takes_only_so_many_qps_of_an_adapter, "local+irdma")
{
	union ibv_gid group = {.raw = {0xff, 0x0e, [15] = 1}};

	OPEN(.type = IBV_QPT_UD);
	for (int i = 0; i < a->limits.max_mcast_qp_attach; i++) {
		CHECK_OK(ibv_attach_mcast(a->qp, &group, 0));
		CHECK_OK(ibv_attach_mcast(a->qp, &group, 0));
		end_create_qp(a);
	}
	CHECK_EQ(ibv_attach_mcast(a->qp, &group, 0), ENOMEM);
}

CASE(strict_reports_what_newer_providers_refuse, ALONE NATIVE)
{
	struct output run =
		softverbs("run --strict --adapter mlx5 -- \"$0\" unchecked::a_request_before_rts_waits_for_it local");

	SHOWS(run.text, "*a receive (wr_id 9) *: the QP is in RESET, and most providers refuse that*");
	SHOWS(run.text, "*IBV_WR_RDMA_WRITE (wr_id 1) *: the QP is in RESET, and most providers refuse that*");
	CHECK_EQ(run.status, 1);
}
