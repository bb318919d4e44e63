/* Connections through librdmacm, which is the only way to have one on iWARP. */
#include "../cm/ids.h"
#include "real.h"

#define DRIVERS "asleep asleep+siw"

static void establish(void)
{
	listen_in();
	request(RDMA_PS_TCP, HOST, HOST);
	AT(B) {
		equip(b, server);
		CHECK_OK(rdma_accept(server, PARAM()));
	}
	AT(A) EVENT(client, ESTABLISHED);
	AT(B) EVENT(server, ESTABLISHED);
}

CASE(a_read_beside_the_region, DRIVERS)
{
	establish();
	AT(A) {
		POST(a, READ, 100, .id = 4, .remote_offset = b->size - 96);
		CHECK(NEXT_COMPLETION(a).status);
		SAID("*IBV_WR_RDMA_READ (wr_id 4) on * failed with *it ends 4 bytes too far*");
	}
}

CASE(a_message_beside_its_buffer, DRIVERS)
{
	establish();
	AT(B) RECEIVE(b, 1, 0, 64);
	AT(A) POST(a, SEND, 100);
	AT(B) {
		CHECK(NEXT_COMPLETION(b).status);
		SAID("*a receive (wr_id 1) on * failed with *has 100 bytes, but *holds 64;*");
	}
}

CASE(nobody_listens, ALONE " local+siw")
{
	listen_in();
	prepare_ends();
	client = routed(RDMA_PS_TCP, ip(HOST, SERVICE));
	equip(a, client);
	if (!rdma_connect(client, PARAM()))
		EVENT(client, REJECTED);
	SAID("*the connection to 10.77.0.2 port %d was refused: nobody listens there; *", SERVICE);
}

CASE(fail_reaches_librdmacm, ALONE " local+siw")
{
	RULE("fail,call=rdma_listen,errno=EADDRINUSE;fail,call=ibv_create_qp");
	prepare_ends();
	CHECK_FAILS(rdma_listen(bound(RDMA_PS_TCP, HOST, SERVICE), 1), -1, EADDRINUSE);
	client = routed(RDMA_PS_TCP, ip(HOST, SERVICE));
	struct ibv_qp_init_attr attr = furnish(a, client);
	CHECK_FAILS(rdma_create_qp(client, a->pd, &attr), -1, ENOMEM);
}

CASE(delay_and_error, DRIVERS)
{
	RULE("delay,op=write,time=200ms;error,op=read,status=REM_ACCESS_ERR");
	establish();
	AT(A) {
		double start = now();

		POST(a, WRITE, 8, .id = 1);
		POST(a, READ, 8, .id = 2);
		POST(a, WRITE, 8, .id = 3);
		EXPECT(a, 1, SUCCESS);
		CHECK(now() - start >= 0.2);
		EXPECT(a, 2, REM_ACCESS_ERR);
		EXPECT(a, 3, WR_FLUSH_ERR);
	}
}

CASE(strict_is_silent_about_a_correct_program, DRIVERS)
{
	STRICT();
	establish();
	transfer(SEND, 4096);
	transfer(READ, 4096);
	AT(A) CHECK_OK(rdma_disconnect(client));
	SAID_LINES(0);
}
