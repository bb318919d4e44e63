/* fail: calls that are refused. */
#include "rules.h"

#include <rdma/rdma_cma.h>
#include <unistd.h>

static struct ibv_mr *register_byte(const struct end *end) { return ibv_reg_mr(end->pd, end->buffer, 1, 0); }

CASE(nth_counts_in_each_process_and_over_all_variants, "asleep")
{
	own_rule("fail,call=ibv_reg_mr,nth=3-4,errno=EFAULT");
	OPEN();
	const struct end *end = here(A) ? a : b;

	MUST(ibv_reg_mr_iova(end->pd, end->buffer, 1, 0, 0));
	CHECK_FAILS(register_byte(end), NULL, EFAULT);
	CHECK_FAILS(ibv_reg_mr_iova2(end->pd, end->buffer, 1, 0, 0), NULL, EFAULT);
	MUST(register_byte(end));
}

CASE(counts_outlive_a_context, ALONE)
{
	add_rule("fail,call=ibv_open_device,nth=2,errno=EPERM");
	struct ibv_device **devices = MUST(ibv_get_device_list(NULL));

	CHECK_OK(ibv_close_device(MUST(ibv_open_device(*devices))));
	CHECK_FAILS(ibv_open_device(*devices), NULL, EPERM);
	MUST(ibv_open_device(*devices));
	CHECK_EQ(times_fired(), 1);
}

CASE(each_kind_of_call_fails_in_its_own_way_and_has_no_effect, ALONE)
{
	struct ibv_gid_entry table[8];
	union ibv_gid gid;

	OPEN(.srq = true);
	struct transition init = end_transition(a, IBV_QPS_INIT);

	add_rule("fail,call=ibv_*,errno=EBUSY");
	CHECK_FAILS(ibv_get_device_list(NULL), NULL, EBUSY);
	CHECK_FAILS(ibv_create_cq_ex(a->context, &(struct ibv_cq_init_attr_ex){.cqe = 1}), NULL, EBUSY);
	CHECK_FAILS(ibv_query_gid(a->context, PORT, 0, &gid), -1, EBUSY);
	CHECK_EQ(ibv_query_gid_table(a->context, table, COUNT(table), 0), -EBUSY);
	CHECK_EQ(ibv_modify_qp(a->qp, &init.attr, init.mask), EBUSY);
	CHECK_EQ(ibv_dereg_mr(a->mr), EBUSY);
	CHECK_EQ(ibv_fork_init(), EBUSY);
	CHECK_FAILS(ibv_close_device(a->context), -1, EBUSY);
	CHECK_EQ(ibv_destroy_qp(a->qp), EBUSY);
	CHECK_EQ(receive(a, 1, 0, 1), EBUSY);
	clear_rules();
	CHECK_EQ(end_state(a), IBV_QPS_RESET);
	pair_connect();
	check_traffic();
	pair_close();
}

CASE(posts_are_refused_one_request_at_a_time, ALONE)
{
	HEAR();
	add_rule("fail,call=ibv_post_send,nth=2");
	add_rule("fail,call=ibv_post_recv,errno=EINVAL");
	PERFORM(a, SUCCESS, WRITE, 1);
	CHECK_EQ(post(a, WORK(WRITE, 1, .id = 1)), ENOMEM);
	PERFORM(a, SUCCESS, WRITE, 1, .id = 2);
	CHECK_EQ(receive(b, 1, 0, 1), EINVAL);
	SAID("*ibv_post_send fails with ENOMEM, by the rule *");
	SAID_LINES(2);
}

CASE(a_refused_poll_loses_no_completion, ALONE)
{
	struct ibv_wc wc;

	HEAR();
	CHECK_OK(post(a, WORK(WRITE, 1, .id = 7)));
	add_rule("fail,call=ibv_poll_cq,nth=1-2,errno=EIO");
	CHECK_FAILS(ibv_poll_cq(a->cq, 1, &wc), -1, EIO);
	CHECK_FAILS(ibv_poll_cq(a->cq, 1, &wc), -1, EIO);
	while (ibv_poll_cq(a->cq, 1, &wc) == 0)
		continue;
	CHECK_EQ(wc.wr_id, 7);
	CHECK_EQ(times_fired(), 2);
	SAID("*ibv_poll_cq fails with EIO, by the rule *");
	SAID_LINES(1);
}

CASE(calls_that_poll_arm_or_wait_fail_each_in_its_own_way, ALONE)
{
	struct ibv_poll_cq_attr attr = {0};
	struct ibv_async_event event;
	struct rdma_cm_event *cm_event;
	struct ibv_cq *source;
	void *token;

	OPEN();
	struct ibv_comp_channel *channel = MUST(ibv_create_comp_channel(a->context));
	struct ibv_cq_ex *cq = MUST(ibv_create_cq_ex(a->context, &(struct ibv_cq_init_attr_ex){.cqe = 1}));
	struct rdma_event_channel *cm_channel = MUST(rdma_create_event_channel());

	add_rule("fail,call=ibv_poll_cq,errno=EIO");
	add_rule("fail,call=ibv_next_poll,errno=EBUSY");
	add_rule("fail,call=ibv_req_notify_cq,errno=EPERM,device=soft0");
	add_rule("fail,call=ibv_get_cq_event,errno=EINTR");
	add_rule("fail,call=ibv_get_async_event,errno=ENODEV");
	add_rule("fail,call=rdma_get_cm_event");
	CHECK_EQ(ibv_start_poll(cq, &attr), EIO);
	CHECK_EQ(ibv_next_poll(cq), EBUSY);
	CHECK_EQ(ibv_req_notify_cq(a->cq, 0), EPERM);
	CHECK_FAILS(ibv_get_cq_event(channel, &source, &token), -1, EINTR);
	CHECK_FAILS(ibv_get_async_event(a->context, &event), -1, ENODEV);
	CHECK_FAILS(rdma_get_cm_event(cm_channel, &cm_event), -1, ENOMEM);
	clear_rules();
	CHECK_EQ(ibv_start_poll(cq, &attr), ENOENT);
	CHECK_OK(ibv_req_notify_cq(a->cq, 0));
}

CASE(narrowing, "local+two_devices")
{
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init;

	pair_open(OPTIONS(), OPTIONS(.device = 1));
	add_rule("fail,call=ibv_reg_mr,device=soft1");
	add_rule("fail,call=ibv_query_qp,qp=%u,errno=EIO", a->qpn);
	add_rule("fail,call=ibv_reg_mr,process=1");
	add_rule("fail,call=ibv_reg_mr,program=another");
	add_rule("fail,call=ibv_alloc_pd,process=%d,program=%s", getpid(), program_invocation_short_name);
	MUST(register_byte(a));
	CHECK_FAILS(register_byte(b), NULL, ENOMEM);
	CHECK_EQ(ibv_query_qp(a->qp, &attr, IBV_QP_STATE, &init), EIO);
	CHECK_OK(ibv_query_qp(b->qp, &attr, IBV_QP_STATE, &init));
	CHECK_FAILS(ibv_alloc_pd(a->context), NULL, ENOMEM);
}

CASE(the_connection_manager_and_the_verbs_under_it, ALONE)
{
	struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
	struct ibv_qp_init_attr init = {.qp_type = IBV_QPT_RC, .cap = {.max_send_wr = 1, .max_recv_wr = 1}};
	struct rdma_cm_id *id;

	own_rule("fail,call=rdma_*,nth=1-2,errno=ENODEV;fail,call=rdma_bind_addr,nth=1,errno=EADDRINUSE;"
		 "fail,call=ibv_create_qp,nth=1,errno=EMFILE");
	listen_in();
	CHECK_FAILS(rdma_create_event_channel(), NULL, ENODEV);
	CHECK_FAILS(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP), -1, ENODEV);
	CHECK_OK(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP));
	CHECK_FAILS(rdma_bind_addr(id, (struct sockaddr *)&address), -1, EADDRINUSE);
	CHECK_OK(rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, 1000));
	CHECK_FAILS(rdma_create_qp(id, NULL, &init), -1, EMFILE);
	SAID_LINES(3);
	init.send_cq = init.recv_cq = NULL;
	CHECK_OK(rdma_create_qp(id, NULL, &init));
}
