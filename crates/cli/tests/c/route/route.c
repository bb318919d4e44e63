/* route NODE SERVICE: prints what rdma_getaddrinfo finds, a line for each entry. */
#include <arpa/inet.h>
#include <infiniband/ib.h>
#include <infiniband/sa.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>

static void print_address(const char *label, const struct sockaddr *address)
{
	char text[INET6_ADDRSTRLEN] = "none";

	if (address && address->sa_family == AF_IB)
		inet_ntop(AF_INET6, &((const struct sockaddr_ib *)address)->sib_addr, text, sizeof text);
	else if (address)
		inet_ntop(AF_INET, &((const struct sockaddr_in *)address)->sin_addr, text, sizeof text);
	printf("%s %s ", label, text);
}

int main(int count, char **arguments)
{
	struct rdma_addrinfo hints = {.ai_port_space = RDMA_PS_TCP}, *list;

	if (count != 3 || rdma_getaddrinfo(arguments[1], arguments[2], &hints, &list))
		return 1;
	for (struct rdma_addrinfo *entry = list; entry; entry = entry->ai_next) {
		struct ibv_path_data *route = entry->ai_route;

		print_address("from", entry->ai_src_addr);
		print_address("to", entry->ai_dst_addr);
		if (entry->ai_route_len == sizeof *route)
			printf("by LIDs %d %d\n", ntohs(route->path.slid), ntohs(route->path.dlid));
		else
			puts("without a route");
	}
	rdma_freeaddrinfo(list);
	return 0;
}
