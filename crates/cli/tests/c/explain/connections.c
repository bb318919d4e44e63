/* Connections that rdma_cm cannot make. */
#include <rdma/rdma_cma.h>

#include "said.h"

static struct rdma_cm_id *synchronous_id(enum rdma_port_space space)
{
	struct rdma_cm_id *id;

	CHECK_OK(rdma_create_id(NULL, &id, NULL, space));
	return id;
}

#define LOOPBACK(host) (struct sockaddr *)&(struct sockaddr_in){AF_INET, htons(7471), {htonl(0x7f000000 + host)}, {0}}

static void be_refused(void)
{
	struct rdma_cm_id *id = synchronous_id(RDMA_PS_TCP);

	CHECK_OK(rdma_resolve_addr(id, NULL, LOOPBACK(1), 1000));
	CHECK_OK(rdma_resolve_route(id, 1000));
	CHECK_FAILS(rdma_connect(id, &(struct rdma_conn_param){.qp_num = 77}), -1, ECONNREFUSED);
	CHECK_OK(rdma_destroy_id(id));
}

CASE(why_nobody_listens, ALONE)
{
	struct rdma_cm_id *datagrams = synchronous_id(RDMA_PS_UDP), *elsewhere = synchronous_id(RDMA_PS_TCP);

	listen_in();
	be_refused();
	be_refused();
	SAID("*the connection to 127.0.0.1 port 7471 was refused: nobody listens there; *");
	CHECK_OK(rdma_bind_addr(datagrams, LOOPBACK(1)));
	CHECK_OK(rdma_listen(datagrams, 0));
	be_refused();
	SAID("*is in the port space RDMA_PS_UDP");
	CHECK_OK(rdma_bind_addr(elsewhere, LOOPBACK(2)));
	be_refused();
	SAID("*rdma_listen has not been called on it");
	CHECK_OK(rdma_listen(elsewhere, 0));
	be_refused();
	SAID("*is bound to 127.0.0.2; *");
	SAID_LINES(4);
}
