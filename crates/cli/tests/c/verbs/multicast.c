/* Datagrams to a group of QPs. */
#include <errno.h>
#include <string.h>

#include "work.h"

enum { GROUP_LID = 0xc001, MULTICAST_QPN = 0xffffff };

static const union ibv_gid group = {.raw = {0xff, 0x12, [15] = 1}};
static const union ibv_gid other_group = {.raw = {0xff, 0x12, [15] = 2}};

static void send_to_group(size_t length)
{
	struct ibv_ah_attr attr = {.grh.dgid = group, .dlid = GROUP_LID, .is_global = 1, .port_num = PORT};
	struct ibv_ah *ah = MUST(ibv_create_ah(a->pd, &attr));
	struct request request;

	PREPARE(&request, a, SEND, length, .unsignalled = true);
	request.wr.wr.ud.ah = ah;
	request.wr.wr.ud.remote_qpn = MULTICAST_QPN;
	CHECK_OK(submit(a, &request));
	CHECK_OK(ibv_destroy_ah(ah));
}

CASE(each_attached_qp_gets_one_copy, PAIRED " asleep+ethernet")
{
	CONNECT(.type = IBV_QPT_UD);
	AT(B) {
		CHECK_OK(ibv_attach_mcast(b->qp, &group, GROUP_LID));
		CHECK_OK(ibv_attach_mcast(b->qp, &group, GROUP_LID));
		RECEIVE(b, 1, 0, KIB);
		RECEIVE(b, 2, 0, KIB);
	}
	AT(A) {
		CHECK_OK(ibv_attach_mcast(a->qp, &group, GROUP_LID));
		RECEIVE(a, 3, KIB, KIB);
		fill(a->buffer, 100, 1);
		send_to_group(100);
		CHECK_EQ(EXPECT(a, 3, SUCCESS).byte_len, GRH_SIZE + 100);
		CHECK_OK(ibv_detach_mcast(a->qp, &group, GROUP_LID));
	}
	AT(B) {
		struct ibv_wc wc = EXPECT(b, 1, SUCCESS);

		CHECK_EQ(wc.wc_flags & IBV_WC_GRH, IBV_WC_GRH);
		CHECK_EQ(wc.src_qp, a->qpn);
		CHECK(!memcmp(&((struct ibv_grh *)b->buffer)->dgid, &group, sizeof group));
		memset(b->buffer, BLANK, GRH_SIZE);
		CHECK_HOLDS(b, GRH_SIZE, 100, 1);
		EXPECT_NOTHING(b);
		CHECK_OK(ibv_detach_mcast(b->qp, &group, GROUP_LID));
	}
}

CASE(only_attached_qps_get_a_copy, "local asleep")
{
	CONNECT(.type = IBV_QPT_UD);
	AT(B) {
		CHECK_OK(ibv_attach_mcast(b->qp, &group, GROUP_LID));
		CHECK_OK(ibv_attach_mcast(b->qp, &other_group, GROUP_LID));
		RECEIVE(b, 1, 0, KIB);
		RECEIVE(b, 2, 0, KIB);
	}
	AT(A) send_to_group(8);
	AT(B) {
		EXPECT(b, 1, SUCCESS);
		CHECK_OK(ibv_detach_mcast(b->qp, &group, GROUP_LID));
	}
	AT(A) send_to_group(8);
	AT(B) {
		EXPECT_NOTHING(b);
		CHECK_OK(ibv_detach_mcast(b->qp, &other_group, GROUP_LID));
	}
}

CASE(attachments_are_checked, ALONE)
{
	pair_open(OPTIONS(.type = IBV_QPT_UD), OPTIONS(.type = IBV_QPT_RC));
	CHECK_EQ(ibv_attach_mcast(b->qp, &group, GROUP_LID), EINVAL);
	CHECK_EQ(ibv_attach_mcast(a->qp, &a->gid, GROUP_LID), EINVAL);
	CHECK_EQ(ibv_attach_mcast(a->qp, &group, a->lid), EINVAL);
	CHECK_EQ(ibv_detach_mcast(a->qp, &group, GROUP_LID), EINVAL);
	CHECK_OK(ibv_attach_mcast(a->qp, &group, GROUP_LID));
	CHECK_EQ(ibv_destroy_qp(a->qp), EBUSY);
	CHECK_OK(ibv_detach_mcast(a->qp, &group, GROUP_LID));
}
