/* Datagrams to a group of QPs. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "work.h"

enum { GROUP_LID = 0xc001, MULTICAST_QPN = 0xffffff };

/* On the wire, a group has an IP address of the hosts' own version. */
static const union ibv_gid groups[2][2] = {
	{{.raw = {0xff, 0x12, [15] = 1}}, {.raw = {0xff, 0x12, [15] = 2}}},
	{{.raw = {[10] = 0xff, 0xff, 239, 76, 0, 1}}, {.raw = {[10] = 0xff, 0xff, 239, 76, 0, 2}}},
};
#define IS_WIRED (getenv("SOFTVERBS_WIRE") != NULL)
#define GROUP groups[IS_WIRED][0]
#define OTHER_GROUP groups[IS_WIRED][1]

static void send_to_group(size_t length)
{
	struct ibv_ah_attr attr = {.grh.dgid = GROUP, .dlid = GROUP_LID, .is_global = 1, .port_num = PORT};
	struct ibv_ah *ah = MUST(ibv_create_ah(a->pd, &attr));
	struct request request;

	PREPARE(&request, a, SEND, length, .unsignalled = true);
	request.wr.wr.ud.ah = ah;
	request.wr.wr.ud.remote_qpn = MULTICAST_QPN;
	CHECK_OK(submit(a, &request));
	CHECK_OK(ibv_destroy_ah(ah));
}

CASE(each_attached_qp_gets_one_copy, PAIRED " asleep+ethernet local+wire" WIRED)
{
	CONNECT(.type = IBV_QPT_UD);
	AT(B) {
		CHECK_OK(ibv_attach_mcast(b->qp, &GROUP, GROUP_LID));
		CHECK_OK(ibv_attach_mcast(b->qp, &GROUP, GROUP_LID));
		RECEIVE(b, 1, 0, KIB);
		RECEIVE(b, 2, 0, KIB);
	}
	AT(A) {
		CHECK_OK(ibv_attach_mcast(a->qp, &GROUP, GROUP_LID));
		RECEIVE(a, 3, KIB, KIB);
		fill(a->buffer, 100, 1);
		send_to_group(100);
		CHECK_EQ(EXPECT(a, 3, SUCCESS).byte_len, GRH_SIZE + 100);
		RECEIVE(a, 4, KIB, KIB);
		EXPECT_NOTHING(a);
		CHECK_OK(ibv_detach_mcast(a->qp, &GROUP, GROUP_LID));
	}
	AT(B) {
		struct ibv_wc wc = EXPECT(b, 1, SUCCESS);

		CHECK_EQ(wc.wc_flags & IBV_WC_GRH, IBV_WC_GRH);
		CHECK_EQ(wc.src_qp, a->qpn);
		/* An IPv4 header ends where the others do, and with its destination. */
		size_t known = IS_WIRED ? 4 : sizeof GROUP;
		CHECK(!memcmp(b->buffer + GRH_SIZE - known, GROUP.raw + sizeof GROUP - known, known));
		memset(b->buffer, BLANK, GRH_SIZE);
		CHECK_HOLDS(b, GRH_SIZE, 100, 1);
		EXPECT_NOTHING(b);
		CHECK_OK(ibv_detach_mcast(b->qp, &GROUP, GROUP_LID));
	}
}

static struct ibv_qp *create_blocking_qp(void)
{
	return ibv_create_qp_ex(a->context, &(struct ibv_qp_init_attr_ex){
		.send_cq = a->cq, .recv_cq = a->cq, .cap = a->cap, .qp_type = IBV_QPT_UD, .pd = a->pd,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS,
		.create_flags = IBV_QP_CREATE_BLOCK_SELF_MCAST_LB});
}

CASE(a_sender_can_block_its_own_copy, "local asleep asleep+mlx5 asleep+mlx4" WIRED)
{
	CONNECT(.type = IBV_QPT_UD);
	AT(A) {
		end_destroy_qp(a);
		a->qp = MUST(create_blocking_qp());
		end_raise(a, IBV_QPS_RTS);
		CHECK_OK(ibv_attach_mcast(a->qp, &GROUP, GROUP_LID));
		RECEIVE(a, 1, KIB, KIB);
	}
	AT(B) {
		CHECK_OK(ibv_attach_mcast(b->qp, &GROUP, GROUP_LID));
		RECEIVE(b, 2, 0, KIB);
	}
	AT(A) send_to_group(100);
	AT(B) EXPECT(b, 2, SUCCESS);
	AT(A) EXPECT_NOTHING(a);
}

CASE(not_every_adapter_can, "local+mthca")
{
	OPEN(.type = IBV_QPT_UD, .frugal = true);
	CHECK_FAILS(create_blocking_qp(), NULL, EOPNOTSUPP);
}

CASE(only_attached_qps_get_a_copy, "local asleep" WIRED)
{
	CONNECT(.type = IBV_QPT_UD);
	AT(B) {
		CHECK_OK(ibv_attach_mcast(b->qp, &GROUP, GROUP_LID));
		CHECK_OK(ibv_attach_mcast(b->qp, &OTHER_GROUP, GROUP_LID));
		RECEIVE(b, 1, 0, KIB);
		RECEIVE(b, 2, 0, KIB);
	}
	AT(A) send_to_group(8);
	AT(B) {
		EXPECT(b, 1, SUCCESS);
		CHECK_OK(ibv_detach_mcast(b->qp, &GROUP, GROUP_LID));
	}
	AT(A) send_to_group(8);
	AT(B) {
		EXPECT_NOTHING(b);
		CHECK_OK(ibv_detach_mcast(b->qp, &OTHER_GROUP, GROUP_LID));
	}
}

static _Atomic unsigned *members, *served;

static void receive_on_two_qps(void)
{
	struct end ends[2] = {{.other = a}, {.other = a}};

	for (struct end *end = ends; end < ends + 2; end++) {
		end_open(end, OPTIONS(.type = IBV_QPT_UD));
		end_raise(end, IBV_QPS_RTR);
		CHECK_OK(ibv_attach_mcast(end->qp, &GROUP, GROUP_LID));
		RECEIVE(end, 1, 0, KIB);
	}
	++*members;
	for (struct end *end = ends; end < ends + 2; end++) {
		CHECK_EQ(EXPECT(end, 1, SUCCESS).src_qp, a->qpn);
		CHECK_PATTERN(end->buffer + GRH_SIZE, 100, 5);
	}
	++*served;
}

CASE(every_process_of_a_host_gets_its_copies, "asleep" WIRED)
{
	pid_t receivers[2] = {0};

	members = shared(sizeof *members);
	served = shared(sizeof *served);
	CONNECT(.type = IBV_QPT_UD);
	AT(B) for (int i = 0; i < 2; i++)
		receivers[i] = spawn(receive_on_two_qps);
	AT(A) {
		WAIT_UNTIL(*members == 2);
		fill(a->buffer, 100, 5);
		send_to_group(100);
		WAIT_UNTIL(*served == 2);
	}
	AT(B) for (int i = 0; i < 2; i++)
		CHECK_OK(wait_status(receivers[i]));
}

CASE(attachments_are_checked, ALONE)
{
	pair_open(OPTIONS(.type = IBV_QPT_UD), OPTIONS(.type = IBV_QPT_RC));
	CHECK_EQ(ibv_attach_mcast(b->qp, &GROUP, GROUP_LID), EINVAL);
	CHECK_EQ(ibv_attach_mcast(a->qp, &a->gid, GROUP_LID), EINVAL);
	CHECK_EQ(ibv_attach_mcast(a->qp, &GROUP, a->lid), EINVAL);
	CHECK_EQ(ibv_detach_mcast(a->qp, &GROUP, GROUP_LID), EINVAL);
	CHECK_OK(ibv_attach_mcast(a->qp, &GROUP, GROUP_LID));
	CHECK_EQ(ibv_destroy_qp(a->qp), EBUSY);
	CHECK_OK(ibv_detach_mcast(a->qp, &GROUP, GROUP_LID));
}
