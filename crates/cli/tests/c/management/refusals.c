/* What libibumad refuses, and how it says so. These cases run on Soft-RoCE too. */
#include <arpa/inet.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "mad.h"

enum { VENDOR_CLASS = 9, HEADER = 24, RMPP_HEADER = 36, NO_PORT = 999 };

static const char *adapter(void)
{
	static char names[1][UMAD_CA_NAME_LEN];

	CHECK_EQ(umad_get_cas_names(names, 1), 1);
	return names[0];
}

static struct agent open_client(int method)
{
	struct agent agent = {.port = umad_open_port(adapter(), PORT)};

	agent.id = umad_register(agent.port, VENDOR_CLASS, 1, 0, (long[2]){method ? 1L << method : 0});
	CHECK_THAT(agent.id, >=, 0);
	return agent;
}

/* RDMA_ADDR names the port on Ethernet, where there are no LIDs. */
static void address_self(struct mad *mad)
{
	struct umad_port port;

	CHECK_OK(umad_get_port(adapter(), PORT, &port));
	address(mad, port.base_lid, VENDOR_CLASS, UMAD_METHOD_GET, 0x10, 0);
	CHECK_OK(umad_release_port(&port));
	if (getenv("RDMA_ADDR")) {
		ib_mad_addr_t *to = umad_get_mad_addr(mad);

		to->grh_present = to->hop_limit = 1;
		to->gid_index = atoi(getenv("RDMA_GID"));
		to->gid[10] = to->gid[11] = 0xff;
		CHECK_EQ(inet_pton(AF_INET, getenv("RDMA_ADDR"), &to->gid[12]), 1);
	}
}

CASE(adapter_or_port_that_does_not_exist, ALONE)
{
	struct umad_port port;
	char path[8];

	CHECK_EQ(umad_get_ca("none", &(umad_ca_t){0}), -ENOENT);
	CHECK_EQ(umad_get_port("none", 0, &port), -ENODEV);
	CHECK_EQ(umad_get_port("none", PORT, &port), -EIO);
	CHECK_EQ(umad_get_port(adapter(), 2, &port), -EIO);
	CHECK_EQ(umad_open_port("none", 0), -ENODEV);
	CHECK_EQ(umad_open_port(adapter(), 2), -EINVAL);
	CHECK_EQ(umad_get_ca_portguids("none", NULL, 0), -1);
	CHECK_EQ(umad_get_issm_path(adapter(), 2, path, sizeof path), -EINVAL);
	CHECK_OK(umad_get_issm_path(adapter(), PORT, path, sizeof path));
	CHECK_OK(strcmp(path, "/dev/in"));
}

CASE(agents_that_cannot_be_registered, ALONE)
{
	struct umad_reg_attr attr = {.mgmt_class = VENDOR_CLASS, .mgmt_class_version = 1, .flags = 2};
	int port = umad_open_port(adapter(), PORT);

	CHECK_EQ(umad_register(port, 0x50, 1, 0, NULL), -EPERM);
	CHECK_EQ(umad_register(port, VENDOR_CLASS, 0x83, 0, NULL), -EPERM);
	CHECK_EQ(umad_register(port, UMAD_CLASS_SUBN_ADM, 2, 2, NULL), -EPERM);
	CHECK_EQ(umad_register_oui(port, 0x30, 0, (uint8_t[3]){0}, NULL), -EPERM);
	CHECK_EQ(umad_register(NO_PORT, VENDOR_CLASS, 1, 0, NULL), -EPERM);
	CHECK_EQ(umad_register2(port, &attr, &(uint32_t){0}), EINVAL);
	CHECK_EQ(attr.flags, 0);
	CHECK_EQ(umad_register2(NO_PORT, &attr, &(uint32_t){0}), EBADF);
	CHECK_FAILS(umad_unregister(port, 0), -1, EINVAL);
}

CASE(failed_send_returns_eio, ALONE)
{
	struct agent agent = open_client(0);
	struct mad mad;

	address_self(&mad);
	CHECK_FAILS(umad_send(agent.port, agent.id, &mad, RMPP_HEADER - 1, 0, 0), -EIO, EINVAL);
	CHECK_FAILS(umad_send(agent.port, agent.id, &mad, MAD_SIZE + 1, 0, 0), -EIO, EINVAL);
	CHECK_FAILS(umad_send(agent.port, agent.id + 1, &mad, MAD_SIZE, 0, 0), -EIO, EIO);
	CHECK_FAILS(umad_send(NO_PORT, agent.id, &mad, MAD_SIZE, 0, 0), -EIO, EBADF);
	CHECK_OK(umad_send(agent.port, agent.id, &mad, RMPP_HEADER, 0, 0));
}

/* Checks that only the request's header comes back, with what the program put before it. */
static void check_lost(struct agent agent, struct mad *mad)
{
	struct mad back;

	CHECK_OK(umad_send(agent.port, agent.id, mad, MAD_SIZE, 20, 1));
	CHECK_EQ(take(agent, &back), HEADER);
	CHECK_EQ(umad_status(&back), ETIMEDOUT);
	CHECK_EQ((uint32_t)be64toh(back.header.tid), be64toh(mad->header.tid));
	CHECK_OK(memcmp(umad_get_mad_addr(&back), umad_get_mad_addr(mad), sizeof(ib_mad_addr_t)));
}

CASE(request_for_another_qp_or_base_version_is_lost, ALONE)
{
	struct agent agent = open_client(UMAD_METHOD_GET);
	struct mad mad;

	address_self(&mad);
	umad_get_mad_addr(&mad)->qpn = 0;
	check_lost(agent, &mad);
	address_self(&mad);
	mad.header.base_version = 7;
	check_lost(agent, &mad);
	address_self(&mad);
	CHECK_OK(umad_send(agent.port, agent.id, &mad, MAD_SIZE, 0, 0));
	CHECK_EQ(take(agent, &mad), MAD_SIZE);
}

static int port;
static bool has_returned;

static void *open_while_cancelled(void *name)
{
	CHECK_OK(pthread_cancel(pthread_self()));
	umad_close_port(umad_open_port(name, PORT));
	return NULL;
}

static void *register_while_cancelled(void *)
{
	CHECK_OK(pthread_cancel(pthread_self()));
	has_returned = !umad_unregister(port, umad_register(port, VENDOR_CLASS, 1, 0, (long[2]){1L << UMAD_METHOD_GET}));
	return NULL;
}

static void run(void *(*body)(void *))
{
	pthread_t thread;

	CHECK_OK(pthread_create(&thread, NULL, body, (void *)adapter()));
	CHECK_OK(pthread_join(thread, NULL));
}

CASE(registering_is_no_cancellation_point, ALONE)
{
	/* A lock that stayed held would hang this. */
	alarm(PATIENCE_SECONDS);
	run(open_while_cancelled);
	port = umad_open_port(adapter(), PORT);
	run(register_while_cancelled);
	CHECK(has_returned);
	open_client(UMAD_METHOD_GET);
}
