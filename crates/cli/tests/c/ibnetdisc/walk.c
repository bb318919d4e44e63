/* Prints what libibnetdisc finds and how it answers searches, so that two can be compared. */
#include <infiniband/ibnetdisc.h>

static ibnd_fabric_t *fabric;

static uint64_t owner(ibnd_port_t *port)
{
	return port ? port->node->guid : 0;
}

static void count(ibnd_port_t *port, void *total)
{
	*(int *)total += 1 + port->portnum;
}

static void show(ibnd_node_t *node, void *unused)
{
	(void)unused;
	printf("%" PRIx64 " %d %d %d %d %d %s, %s, chassis %d, %d\n", node->guid, node->type,
	       node->numports, node->smalid, node->smalmc, node->smaenhsp0, node->nodedesc,
	       portid2str(&node->path_portid), node->chassis ? node->chassis->chassisnum : 0,
	       ibnd_find_node_guid(fabric, node->guid) == node);
	for (int number = 0; number <= node->numports; number++) {
		ibnd_port_t *port = node->ports[number];

		if (port)
			printf("  %d %" PRIx64 " %d %d %u to %" PRIx64 ", %d %d\n", port->portnum,
			       port->guid, port->base_lid, port->lmc,
			       mad_get_field(port->info, 0, IB_PORT_STATE_F), owner(port->remoteport),
			       owner(ibnd_find_port_guid(fabric, port->guid)) == node->guid,
			       owner(ibnd_find_port_lid(fabric, port->base_lid + port->lmc)) == node->guid);
	}
}

int main(void)
{
	char routes[][16] = { "0,1", "0,1,144", "0,1,144,1", "0,1,2" };
	ibnd_config_t config = {};
	int total = 0;

	fabric = ibnd_discover_fabric(NULL, 0, NULL, &config);
	if (!fabric)
		return 1;
	printf("from %" PRIx64 " %d, %u hops, %u MADs\n", fabric->from_node->guid,
	       fabric->from_portnum, fabric->maxhops_discovered, fabric->total_mads_used);
	ibnd_iter_nodes(fabric, show, NULL);
	ibnd_iter_nodes_type(fabric, show, IB_NODE_ROUTER, NULL);
	ibnd_iter_ports(fabric, count, &total);
	printf("%d %d\n", total, !ibnd_find_node_guid(fabric, 1));
	for (size_t i = 0; i < sizeof routes / sizeof *routes; i++) {
		char copy[sizeof *routes];
		ibnd_node_t *node = ibnd_find_node_dr(fabric, strcpy(copy, routes[i]));
		ibnd_port_t *port = ibnd_find_port_dr(fabric, strcpy(copy, routes[i]));

		printf("%s: %" PRIx64 " %d\n", routes[i], node ? node->guid : 0, port ? port->portnum : -1);
	}
	ibnd_destroy_fabric(fabric);
	return 0;
}
