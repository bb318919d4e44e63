/* Adapters that fail, and ports that go down. */
#include "ids.h"
#include "said.h"

#define SECOND_ADAPTER "127.86.0.2"

static void fault(const char *arguments) { CHECK_OK(softverbs(arguments).status); }

CASE(ids_on_a_failed_adapter_are_removed, LINKS("local+two_devices"))
{
	struct rdma_cm_id *idle = new_id(RDMA_PS_TCP), *wildcard = listening(RDMA_PS_TCP, "0.0.0.0", SERVICE + 1);

	request(RDMA_PS_TCP, SECOND_ADAPTER, LOOPBACK);
	accept_request();
	fault("fault add device-fatal,device=soft1");
	CHECK(EVENT(listener, DEVICE_REMOVAL).id == listener);
	CHECK(EVENT(server, DEVICE_REMOVAL).id == server);
	NO_EVENT(idle);
	NO_EVENT(wildcard);
	NO_EVENT(client);
	CHECK_FAILS(rdma_bind_addr(idle, ip(SECOND_ADAPTER, 0)), -1, EIO);
	/* The listener has lost its port. */
	bound(RDMA_PS_TCP, "0.0.0.0", SERVICE);

	CHECK_OK(rdma_disconnect(server));
	EVENT(client, DISCONNECTED);
	NO_EVENT(server);
	rdma_destroy_qp(server);
	CHECK_OK(rdma_destroy_id(server));
	CHECK_OK(rdma_destroy_id(listener));
}

CASE(new_ids_work_once_the_adapter_is_back, EVERYWHERE)
{
	ESTABLISH();
	AT(A) fault("fault add device-fatal");
	AT(B) {
		EVENT(listener, DEVICE_REMOVAL);
		EVENT(server, DEVICE_REMOVAL);
	}
	AT(A) {
		struct rdma_cm_id *early = new_id(RDMA_PS_TCP);

		EVENT(client, DEVICE_REMOVAL);
		CHECK_OK(rdma_resolve_addr(early, NULL, ip(LOOPBACK, SERVICE), TIMEOUT_MS));
		CHECK_EQ(EVENT(early, ADDR_ERROR).status, -ENODEV);
		fault("fault clear");
	}
	ESTABLISH();
	check_traffic();
}

CASE(a_synchronous_listener_is_released, ALONE)
{
	struct rdma_cm_id *id;

	CHECK_OK(rdma_create_id(NULL, &listener, NULL, RDMA_PS_TCP));
	CHECK_OK(rdma_bind_addr(listener, ip(LOOPBACK, SERVICE)));
	CHECK_OK(rdma_listen(listener, 0));
	fault("fault add device-fatal,after=200ms");
	CHECK_EQ(rdma_get_request(listener, &id), -1);
	/* The call itself is refused if the adapter was faster. */
	CHECK(errno == ENODEV || errno == EIO);
}

CASE(no_address_resolves_on_a_port_that_is_down, LINKS("local") " local+wire")
{
	listen_in();
	fault("fault add port-down");
	client = new_id(RDMA_PS_TCP);
	CHECK_OK(rdma_resolve_addr(client, NULL, ip("127.0.0.2", SERVICE), TIMEOUT_MS));
	CHECK_EQ(EVENT(client, ADDR_ERROR).status, -ENETUNREACH);
	SAID("*cannot resolve 127.0.0.2: the port of soft0 is not active");
	fault("fault clear");
	resolve(client, ip("127.0.0.2", SERVICE));
}
