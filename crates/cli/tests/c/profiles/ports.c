/* An adapter with two ports, as a user's file describes it. */
#include <infiniband/umad.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "paths.h"

#define DEVICE "hca_id: twin\n vendor_id: 0x02c9\n vendor_part_id: 4099\n phys_port_cnt: 2\n"
#define ON(number, state, link) " port: " #number "\n state: PORT_" state "\n link_layer: " link "\n"
#define UP(number, link) ON(number, "ACTIVE (4)", link)

/* In the outer run, starts the case again on these adapters. Returns whether this is the inner one. */
static bool is_on(const char *description, const char *name)
{
	if (getenv("INNER_RUN"))
		return true;
	FILE *file = MUST(fopen("devinfo.txt", "w"));
	fputs(description, file);
	CHECK_OK(fclose(file));
	CHECK_OK(setenv("INNER_RUN", "1", 1));
	passes_under("--adapter devinfo.txt", name, "local");
	return false;
}

static struct source port(uint8_t number) { return (struct source){number, 0}; }

CASE(a_connection_fails_over_to_the_other_port, ALONE NATIVE)
{
	if (!is_on(DEVICE UP(1, "InfiniBand") UP(2, "InfiniBand"), "ports::a_connection_fails_over_to_the_other_port"))
		return;
	OPEN(.impatient = true);
	CHECK_EQ(a->limits.phys_port_cnt, 2);
	connect_by(port(1), port(2));
	CHECK_THAT(a->lid, !=, b->lid);
	PERFORM(a, SUCCESS, WRITE, 8);
	/* The LID of the port that the QP is not on leads nowhere. */
	b->lid = a->lid;
	for (enum ibv_qp_state state = IBV_QPS_RESET; state <= IBV_QPS_RTS; state++)
		CHECK_OK(end_step(a, port(1), state));
	PERFORM(a, RETRY_EXC_ERR, WRITE, 8);

	connect_by(port(2), port(2));
	CHECK_OK(softverbs("fault add port-down,device=twin,port=2").status);
	CHECK_EQ(EXPECT_EVENT(a, PORT_ERR).element.port_num, 2);
	CHECK_OK(strcmp(MUST(line_of("/sys/class/infiniband/twin/ports/2/state")), "1: DOWN"));
	CHECK_OK(strcmp(MUST(line_of("/sys/class/infiniband/twin/ports/1/state")), "4: ACTIVE"));
	PERFORM(a, RETRY_EXC_ERR, WRITE, 8);
	connect_by(port(1), port(1));
	fill(a->buffer, 8, 1);
	PERFORM(a, SUCCESS, WRITE, 8);
	CHECK_HOLDS(b, 0, 8, 1);
}

CASE(each_port_has_its_own_link_layer, ALONE NATIVE)
{
	struct ibv_port_attr attr;
	umad_ca_t ca;

	if (!is_on(DEVICE UP(1, "InfiniBand") UP(2, "Ethernet"), "ports::each_port_has_its_own_link_layer"))
		return;
	listen_in();
	OPEN();
	connect_by(port(2), port(2));
	CHECK_EQ(a->port.link_layer, IBV_LINK_LAYER_ETHERNET);
	PERFORM(a, SUCCESS, READ, 8);
	CHECK_EQ(ibv_query_port(a->context, 3, &attr), EINVAL);

	end_move(a, IBV_QPS_RESET);
	CHECK_OK(end_step(a, port(1), IBV_QPS_INIT));
	CHECK_EQ(end_step(a, port(2), IBV_QPS_RTR), EINVAL);
	SAID("*the address has port 2, but the QP is on port 1*");

	CHECK_OK(umad_get_ca("twin", &ca));
	CHECK_EQ(ca.numports, 2);
	CHECK_OK(strcmp(ca.ports[1]->link_layer, "InfiniBand") | strcmp(ca.ports[2]->link_layer, "Ethernet"));
	CHECK_OK(umad_release_ca(&ca));
}

CASE(rdma_cm_takes_the_port_that_has_a_cable, ALONE NATIVE)
{
	struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htobe32(INADDR_LOOPBACK)};
	struct rdma_cm_id *id;

	if (!is_on(DEVICE ON(1, "DOWN (1)", "InfiniBand") UP(2, "InfiniBand"), "ports::rdma_cm_takes_the_port_that_has_a_cable"))
		return;
	CHECK_OK(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP));
	CHECK_OK(rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, 2000));
	CHECK_EQ(id->port_num, 2);
	CHECK_OK(system(RPING));
}

CASE(no_rule_is_blamed_for_a_port_without_a_cable, ALONE NATIVE)
{
	if (!is_on(DEVICE UP(1, "Ethernet") ON(2, "DOWN (1)", "Ethernet"), "ports::no_rule_is_blamed_for_a_port_without_a_cable"))
		return;
	listen_in();
	OPEN(.impatient = true);
	connect_by(port(2), port(2));
	PERFORM(a, RETRY_EXC_ERR, WRITE, 8);
	SAID("*its port or its peer's is down*");
}

CASE(qps_share_a_small_budget_of_responder_resources, ALONE NATIVE)
{
	if (!is_on(DEVICE " max_qp_rd_atom: 16\n max_res_rd_atom: 24\n" UP(1, "InfiniBand") UP(2, "InfiniBand"),
		   "ports::qps_share_a_small_budget_of_responder_resources"))
		return;
	listen_in();
	OPEN();
	end_raise(a, IBV_QPS_RTR);
	CHECK_OK(end_step(b, port(2), IBV_QPS_INIT));
	CHECK_EQ(end_step(b, port(2), IBV_QPS_RTR), ENOMEM);
	SAID("*the limit of 24 responder resources for all QPs together*");
	b->limits.max_qp_rd_atom = 8;
	CHECK_OK(end_step(b, port(2), IBV_QPS_RTR));
	end_move(a, IBV_QPS_RESET);
	end_raise(a, IBV_QPS_RTR);
}
