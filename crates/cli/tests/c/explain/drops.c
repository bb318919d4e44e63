/* Unreliable messages that vanish without a completion to tell of it. */
#include "said.h"

static void send_with(uint32_t qpn, uint32_t qkey)
{
	struct request request;

	PREPARE(&request, a, SEND, 8);
	request.wr.wr.ud.remote_qpn = qpn;
	request.wr.wr.ud.remote_qkey = qkey;
	CHECK_OK(submit(a, &request));
	EXPECT(a, 0, SUCCESS);
}

CASE(mismatched_qkeys, "local asleep stopped" WIRED)
{
	HEAR(.type = IBV_QPT_UD);
	check_traffic();
	AT(A) {
		send_with(b->qpn, 0x1111);
		SAID("*a UD IBV_WR_SEND from " QPN " was dropped: it has Q_Key 0x1111, but " QPN " of * has Q_Key %#x;*",
		     a->qpn, b->qpn, QKEY);
	}
}

CASE(a_flood_is_one_line_and_hides_no_other_cause, ALONE)
{
	HEAR(.type = IBV_QPT_UD);
	for (int i = 0; i < 2000; i++)
		send_with(b->qpn, QKEY);
	send_with(b->qpn, 1);
	SAID("*was dropped: " QPN " of * has no receive posted, and never had one;*", b->qpn);
	SAID("*Q_Key 0x1,*");
	SAID_LINES(2);
}

CASE(wrong_addresses, ALONE)
{
	HEAR(.type = IBV_QPT_UD);
	send_with(0x777777, QKEY);
	SAID("*was dropped: no process on fabric * has QP 0x777777;*");
	send_with(b->qpn + 100, QKEY);
	SAID("*was dropped: * has no " QPN ";*", b->qpn + 100);
	a->ah = MUST(ibv_create_ah(a->pd, &(struct ibv_ah_attr){.dlid = 999, .port_num = PORT}));
	send_with(b->qpn, QKEY);
	SAID("*was dropped: no active port can be reached at LID 999;*");
}

CASE(sizes, ALONE)
{
	HEAR(.type = IBV_QPT_UD);
	RECEIVE(b, 1, 0, 100);
	PERFORM(a, SUCCESS, SEND, 100);
	SAID("*IBV_WC_LOC_LEN_ERR*has 100 bytes and needs 140 with the 40 for *GRH, but *holds 100;*");
	PERFORM(a, LOC_LEN_ERR, SEND, 5000);
	SAID("*it has 5000 bytes, but a datagram must fit the MTU of 4096;*");
}

CASE(an_unreliable_write_in_many_pieces, ALONE)
{
	HEAR(.type = IBV_QPT_UC, .size = MIB);
	b->window.rkey = 0xdeadbeef;
	PERFORM(a, SUCCESS, WRITE, MIB);
	SAID("*a UC IBV_WR_RDMA_WRITE from * was dropped: rkey 0xdeadbeef names no*");
	SAID_LINES(1);
}

CASE(stragglers_at_teardown_are_silent_unless_they_go_on, "asleep")
{
	HEAR(.type = IBV_QPT_UD);
	check_traffic();
	AT(B) end_destroy_qp(b);
	AT(A) {
		send_with(b->qpn, QKEY);
		settle();
		peer_kill();
		settle();
		send_with(b->qpn, QKEY);
		SAID_LINES(0);
		for (int i = 0; i < 40; i++, sleep_us(100000))
			send_with(b->qpn, QKEY);
		SAID("*was dropped: the peer, * has exited*");
	}
}
