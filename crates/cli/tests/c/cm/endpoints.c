/* Ids without a channel, rdma_getaddrinfo, and the helpers that make queues. */
#include <infiniband/ib.h>
#include <netdb.h>
#include <rdma/rdma_verbs.h>

#include "ids.h"

static struct rdma_addrinfo *look_up(const char *node, struct rdma_addrinfo hints)
{
	struct rdma_addrinfo *info;

	CHECK_OK(rdma_getaddrinfo(node, "7471", &hints, &info));
	return info;
}
#define LOOK_UP(node, ...) look_up(node, (struct rdma_addrinfo){__VA_ARGS__})

CASE(getaddrinfo_follows_its_hints, ALONE)
{
	struct rdma_addrinfo *info = LOOK_UP(NULL, .ai_flags = RAI_PASSIVE, .ai_family = AF_INET);

	CHECK(info->ai_flags == RAI_PASSIVE && !info->ai_dst_addr && !info->ai_dst_len);
	CHECK(info->ai_port_space == RDMA_PS_TCP && info->ai_qp_type == IBV_QPT_RC);
	CHECK_ADDRESS(info->ai_src_addr, "0.0.0.0", SERVICE);
	rdma_freeaddrinfo(info);

	info = LOOK_UP("::1", .ai_port_space = RDMA_PS_UDP, .ai_src_addr = ip("::1", 5), .ai_src_len = 28);
	CHECK(info->ai_family == AF_INET6 && info->ai_qp_type == IBV_QPT_UD && info->ai_dst_len == 28);
	CHECK_ADDRESS(info->ai_dst_addr, "::1", SERVICE);
	CHECK_ADDRESS(info->ai_src_addr, "::1", 5);

	info = LOOK_UP("fe80::5", .ai_flags = RAI_FAMILY | RAI_NUMERICHOST, .ai_family = AF_IB, .ai_port_space = RDMA_PS_IB);
	CHECK(info->ai_family == AF_IB && info->ai_dst_len == sizeof(struct sockaddr_ib));
	CHECK_EQ(be64toh(((struct sockaddr_ib *)info->ai_dst_addr)->sib_sid), RDMA_IB_PS_IB | SERVICE);

	CHECK_FAILS(rdma_getaddrinfo(NULL, NULL, NULL, &info), -1, EINVAL);
	CHECK_EQ(rdma_getaddrinfo("no number", NULL, &(struct rdma_addrinfo){.ai_flags = RAI_NUMERICHOST}, &info), EAI_NONAME);
}

static struct rdma_cm_id *endpoint(struct rdma_addrinfo *info)
{
	struct ibv_qp_init_attr init = {.cap = {4, 4, 1, 1, 16}, .sq_sig_all = 1};
	struct rdma_cm_id *id;

	CHECK_OK(rdma_create_ep(&id, info, NULL, &init));
	rdma_freeaddrinfo(info);
	return id;
}

static void greet(enum rdma_port_space space, enum ibv_qp_type type)
{
	static char text[16];
	struct ibv_wc wc;

	AT(B) {
		listener = endpoint(LOOK_UP(HOST, .ai_flags = RAI_PASSIVE, .ai_port_space = space, .ai_qp_type = type));
		CHECK_OK(rdma_listen(listener, 1));
	}
	if (here(A)) {
		client = endpoint(LOOK_UP(HOST, .ai_port_space = space, .ai_qp_type = type));
		CHECK_EQ(client->qp->qp_type, type);
		CHECK_OK(rdma_connect(client, NULL));
		CHECK_EQ(client->event->event, RDMA_CM_EVENT_ESTABLISHED);
		CHECK_OK(rdma_post_send(client, NULL, "greetings", 10, NULL, IBV_SEND_INLINE));
		CHECK(rdma_get_send_comp(client, &wc) == 1 && wc.status == IBV_WC_SUCCESS);
	} else {
		CHECK_OK(rdma_get_request(listener, &server));
		CHECK_EQ(server->event->event, RDMA_CM_EVENT_CONNECT_REQUEST);
		memset(text, 0, sizeof text);
		CHECK_OK(rdma_post_recv(server, NULL, text, sizeof text, MUST(rdma_reg_msgs(server, text, sizeof text))));
		CHECK_OK(rdma_accept(server, NULL));
		rdma_destroy_ep(listener);
		CHECK(rdma_get_recv_comp(server, &wc) == 1 && wc.status == IBV_WC_SUCCESS);
		CHECK_OK(strcmp(text, "greetings"));
	}
	meet();
	struct rdma_cm_id *id = here(A) ? client : server;

	CHECK_OK(rdma_disconnect(id));
	CHECK_EQ(id->event->event, RDMA_CM_EVENT_DISCONNECTED);
	rdma_destroy_ep(id);
}

CASE(endpoints_connect_without_events, LINKS("asleep"))
{
	greet(RDMA_PS_TCP, IBV_QPT_RC);
	greet(RDMA_PS_IB, IBV_QPT_UC);
}

CASE(xrc_initiator_connects_to_a_target, LINKS("asleep"))
{
	uint32_t *srqn = shared(sizeof *srqn);
	static char text[16] = "";
	struct ibv_wc wc;

	AT(B) {
		listener = endpoint(LOOK_UP(LOOPBACK, .ai_flags = RAI_PASSIVE, .ai_port_space = RDMA_PS_IB, .ai_qp_type = IBV_QPT_XRC_RECV));
		CHECK_OK(rdma_create_srq(listener, NULL, &(struct ibv_srq_init_attr){.attr = {4, 1, 0}}));
		CHECK_OK(ibv_get_srq_num(listener->srq, srqn));
		CHECK_OK(rdma_post_recv(listener, NULL, text, sizeof text, MUST(rdma_reg_msgs(listener, text, sizeof text))));
		CHECK_OK(rdma_listen(listener, 1));
	}
	if (here(A)) {
		struct ibv_sge sge = {(uintptr_t) "greetings", 10, 0};
		struct ibv_send_wr *bad, wr = {.sg_list = &sge, .num_sge = 1, .opcode = SEND,
					       .send_flags = IBV_SEND_INLINE, .qp_type.xrc.remote_srqn = *srqn};

		client = endpoint(LOOK_UP(LOOPBACK, .ai_port_space = RDMA_PS_IB, .ai_qp_type = IBV_QPT_XRC_SEND));
		CHECK_OK(rdma_connect(client, NULL));
		CHECK_OK(ibv_post_send(client->qp, &wr, &bad));
		CHECK(rdma_get_send_comp(client, &wc) == 1 && wc.status == IBV_WC_SUCCESS);
		CHECK_OK(rdma_disconnect(client));
	} else {
		CHECK_OK(rdma_get_request(listener, &server));
		CHECK_OK(rdma_accept(server, NULL));
		CHECK(rdma_get_recv_comp(listener, &wc) == 1 && wc.qp_num == server->qp->qp_num);
		CHECK_OK(strcmp(text, "greetings"));
		EVENT(server, DISCONNECTED);
		rdma_destroy_ep(server);
		rdma_destroy_ep(listener);
	}
}

CASE(synchronous_calls_fail_with_errno, ALONE)
{
	client = endpoint(LOOK_UP(LOOPBACK));
	CHECK_FAILS(rdma_connect(client, NULL), -1, ECONNREFUSED);
	CHECK_EQ(client->event->status, NOBODY_LISTENS);
	CHECK_FAILS(rdma_create_ep(&server, LOOK_UP("192.0.2.77"), NULL, NULL), -1, EHOSTUNREACH);
}

CASE(no_established_follows_a_migration, LINKS("asleep"))
{
	prepare_ends();
	AT(B) listener = listening(RDMA_PS_TCP, LOOPBACK, SERVICE);
	if (here(A)) {
		CHECK_OK(rdma_create_id(NULL, &client, NULL, RDMA_PS_TCP));
		CHECK_OK(rdma_resolve_addr(client, NULL, ip(LOOPBACK, SERVICE), TIMEOUT_MS));
		CHECK_OK(rdma_resolve_route(client, TIMEOUT_MS));
		equip(a, client);
		CHECK_OK(rdma_connect(client, PARAM()));
		CHECK_EQ(end_state(a), IBV_QPS_RTS);
		CHECK_OK(rdma_migrate_id(client, MUST(rdma_create_event_channel())));
		NO_EVENT(client);
	} else {
		equip(b, server = EVENT(listener, CONNECT_REQUEST).id);
		CHECK_OK(rdma_migrate_id(server, NULL));
		CHECK_OK(rdma_accept(server, PARAM()));
		CHECK_EQ(server->event->event, RDMA_CM_EVENT_ESTABLISHED);
	}
	meet();
	check_traffic();
	AT(B) rdma_destroy_ep(server);
	AT(A) EVENT(client, DISCONNECTED);
}

CASE(qp_takes_the_srq_of_its_id, ALONE)
{
	struct rdma_cm_id *id = bound(RDMA_PS_TCP, HOST, 0);
	struct ibv_pd *pd = MUST(ibv_alloc_pd(id->verbs)), *foreign = MUST(ibv_alloc_pd(open_device(0)));
	struct ibv_srq_init_attr_ex srq = {.attr = {8, 1, 0}, .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD, .pd = pd};
	struct ibv_qp_init_attr_ex init = {.cap = {4, 4, 1, 1, 0}, .qp_type = IBV_QPT_RC, .comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd};

	CHECK_FAILS(rdma_create_srq(id, foreign, &(struct ibv_srq_init_attr){.attr = srq.attr}), -1, EINVAL);
	CHECK_OK(rdma_create_srq_ex(id, &srq));
	CHECK_OK(rdma_create_qp_ex(id, &init));
	CHECK(id->qp->srq == id->srq && id->qp->pd == pd && id->qp->state == IBV_QPS_INIT);
	CHECK(id->qp->recv_cq == id->recv_cq && id->recv_cq->cq_context == id);
	CHECK_FAILS(rdma_create_qp_ex(id, &init), -1, EINVAL);
	rdma_destroy_qp(id);
	rdma_destroy_srq(id);
	CHECK(!id->srq && !id->send_cq && !id->recv_cq_channel);
	CHECK_OK(ibv_dealloc_pd(pd));
}
