/* What each adapter's provider returns, and what its completions carry. */
#include "model.h"

CASE(of_posting, EVERY("local"))
{
	struct request request;
	struct ibv_sge list[2] = {0};

	open_model();
	pair_connect();
	PREPARE(&request, a, SEND, 8);
	request.sge[1] = request.sge[0];
	request.wr.num_sge = 2;
	CHECK_EQ(submit(a, &request), model->send_sges);
	CHECK_EQ(receive_list(a, 0, list, 2), model->recv_sges);

	for (uint32_t count = 0; count < a->cap.max_recv_wr; count++)
		RECEIVE(a, 0, 0, 64);
	CHECK_EQ(receive(a, 0, 0, 64), model->full);
	/* A request keeps its place until its completion is polled. */
	for (uint32_t count = 0; count < a->cap.max_send_wr; count++)
		POST(a, SEND, 8);
	CHECK_EQ(post(a, WORK(SEND, 8)), model->full);
}

CASE(of_completions, WITH_RC("asleep"))
{
	open_model();
	pair_connect();
	transfer(WRITE, 5000);
	transfer(READ, 5000);
	AT(A) {
		RECEIVE(a, 2, 0, 64);
		POST(a, WRITE, 8, .id = 1, .remote_offset = b->size);
		for (int count = 0; count < 2; count++) {
			struct ibv_wc wc = NEXT_COMPLETION(a);

			CHECK_EQ(wc.status, wc.wr_id == 1 ? IBV_WC_REM_ACCESS_ERR : IBV_WC_WR_FLUSH_ERR);
			CHECK_EQ(wc.vendor_err, wc.wr_id == 1 ? model->access_error : model->flush_error);
		}
	}
}

CASE(an_atomic_needs_an_adapter_that_has_them, "local+irdma local+mana")
{
	open_model();
	pair_connect();
	CHECK_EQ(post(a, WORK(FETCH_ADD, 8)), EINVAL);
	SAID("*: on %s (*), the adapter cannot do*", model->profile);
}

CASE(a_provider_may_check_the_state, "local+hns local+mana local+pvrdma local+ipath local+hfi1 local+efa")
{
	open_model();
	CHECK_EQ(receive(a, 0, 0, 64), EINVAL);
	end_raise(b, IBV_QPS_RTS);
	end_raise(a, IBV_QPS_RTR);
	a->ah = b->ah;
	CHECK_EQ(post(a, WORK(SEND, 8)), EINVAL);
}
