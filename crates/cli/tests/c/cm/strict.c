/* What --strict objects to in a program that uses the connection manager. */
#include "ids.h"
#include "said.h"

CASE(a_listener_that_comes_after_the_request, "local asleep" WIRED)
{
	CHECK_OK(setenv("SOFTVERBS_STRICT", "1", true));
	listen_in();
	request(RDMA_PS_TCP, HOST, HOST);
	accept_request();
	SAID_LINES(0);
	AT(B) {
		CHECK_OK(rdma_destroy_id(listener));
		listener = bound(RDMA_PS_TCP, HOST, SERVICE);
	}
	AT(A) {
		CHECK_OK(rdma_connect(routed(RDMA_PS_TCP, ip(HOST, SERVICE)), PARAM(.qp_num = 77)));
		/* On the wire, the request must have arrived. */
		settle();
	}
	AT(B) {
		CHECK_OK(rdma_listen(listener, 0));
		EVENT(listener, CONNECT_REQUEST);
		SAID("*strict: rdma_connect to port 7471 came before rdma_listen: *");
	}
}
