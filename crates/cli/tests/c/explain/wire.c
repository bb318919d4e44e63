/* Between two hosts, where each end sees only its own side. */
#include "said.h"

CASE(a_refused_write, WIRED)
{
	HEAR(.size = 4 * KIB);
	AT(A) {
		PERFORM(a, REM_ACCESS_ERR, WRITE, 100, .remote_offset = 4000);
		SAID("*IBV_WC_REM_ACCESS_ERR: " QPN " on 127.0.0.2 refused the rkey, the range*", b->qpn);
		SAID("*" QPN " broke with IBV_EVENT_QP_ACCESS_ERR*4 bytes too far*", b->qpn);
	}
}

CASE(a_message_whose_length_nobody_knows, WIRED)
{
	HEAR();
	AT(B) RECEIVE(b, 1, 0, 64);
	AT(A) {
		PERFORM(a, REM_INV_REQ_ERR, SEND, 10000);
		SAID("*IBV_WC_REM_INV_REQ_ERR: * on 127.0.0.2 found the request invalid;*");
		SAID("*IBV_WC_LOC_LEN_ERR*has more than 4096 bytes, but *holds 64;*");
	}
}

CASE(no_receive_there, WIRED)
{
	HEAR(.finite_rnr = true);
	AT(A) {
		PERFORM(a, RNR_RETRY_EXC_ERR, SEND, 8);
		SAID("*IBV_WC_RNR_RETRY_EXC_ERR: " QPN " on 127.0.0.2 has no receive posted;*", b->qpn);
	}
}

CASE(a_silent_host, WIRED)
{
	HEAR(.impatient = true);
	AT(A) {
		peer_kill();
		PERFORM(a, RETRY_EXC_ERR, WRITE, 8);
		SAID("*IBV_WC_RETRY_EXC_ERR: " QPN " on 127.0.0.2 does not answer;*UDP port 4791*", b->qpn);
	}
}

CASE(packets_of_another_mtu, WIRED)
{
	listen_in();
	OPEN();
	AT(A) a->port.active_mtu = IBV_MTU_1024;
	pair_connect();
	AT(A) {
		PERFORM(a, REM_INV_REQ_ERR, WRITE, 2000);
		SAID("*refused a packet from another host: it has 1024 bytes, *path MTU of 4096;*");
	}
}

CASE(a_packet_from_the_wrong_host, WIRED)
{
	listen_in();
	OPEN();
	AT(A) end_raise(a, IBV_QPS_RTS);
	AT(B) {
		a->gid.raw[15] = 3;
		end_raise(b, IBV_QPS_RTS);
	}
	AT(A) {
		POST(a, WRITE, 8);
		SAID("*a packet from 127.0.0.1 was dropped: " QPN " is connected to another host;*", b->qpn);
	}
}
