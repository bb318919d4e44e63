/* What another host sees of the connection manager. */
#include "ids.h"

CASE(request_comes_from_a_port_that_adapters_use, "local+wire")
{
	enum { ROCE_PORT = 4791, FIRST_SOURCE_PORT = 0xc000 };
	int host = socket(AF_INET, SOCK_DGRAM, 0);
	struct sockaddr_in source;
	uint8_t packet[512];

	CHECK_OK(bind(host, ip("127.0.0.3", ROCE_PORT), sizeof source));
	CHECK_OK(rdma_connect(routed(RDMA_PS_TCP, ip("127.0.0.3", SERVICE)), PARAM(.qp_num = 77)));
	CHECK(readable(host, PATIENCE_SECONDS * 1000));
	CHECK_THAT(recvfrom(host, packet, sizeof packet, 0, (void *)&source, &(socklen_t){sizeof source}), >, 0);
	CHECK_THAT(ntohs(source.sin_port), >=, FIRST_SOURCE_PORT);
}
