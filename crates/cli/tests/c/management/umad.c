/* What the kernel does for libibumad: agents, timeouts, RMPP and the issm file. */
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "mad.h"
#include "said.h"

enum { VENDOR_CLASS = 0x33, VENDOR_DATA = 40, SA_DATA = 56, OPENIB = 0x1405, NOBODYS_LID = 999 };

static struct umad_port first_port(void)
{
	struct umad_port port;

	CHECK_OK(umad_get_port(NULL, 0, &port));
	CHECK_OK(umad_release_port(&port));
	return port;
}

static void address_vendor(struct mad *mad, int lid)
{
	address(mad, lid, VENDOR_CLASS, UMAD_METHOD_GET, 0x10, 0);
	memcpy(&mad->bytes[37], (uint8_t[]){0, OPENIB >> 8, OPENIB & 0xff}, 3);
}

CASE(the_descriptor_is_readable_while_a_message_waits, ALONE)
{
	struct agent agent = open_agent(NULL, 1, 0, 0);
	int length = MAD_SIZE, descriptor = umad_get_fd(agent.port);
	struct mad mad;

	CHECK_FAILS(umad_recv(agent.port, &mad, &length, 0), -EWOULDBLOCK, EWOULDBLOCK);
	CHECK_EQ(umad_poll(agent.port, 1), -ETIMEDOUT);
	for (int i = 0; i < 2; i++) {
		CHECK_EQ(readable(descriptor, 0), i);
		address(&mad, 1, 1, UMAD_METHOD_GET, UMAD_SM_ATTR_NODE_DESC, 0);
		CHECK_OK(umad_send(agent.port, agent.id, &mad, MAD_SIZE, FOREVER, 0));
	}
	for (uint32_t i = 1; i <= 2; i++) {
		CHECK(readable(descriptor, 0));
		CHECK_EQ(take(agent, &mad), MAD_SIZE);
		CHECK_EQ((uint32_t)be64toh(mad.header.tid), i);
		CHECK_OK(strcmp((char *)mad.smp.data, "softverbs soft0"));
	}
	CHECK(!readable(descriptor, 0));
	CHECK_OK(umad_close_port(agent.port));
	CHECK_EQ(umad_recv(agent.port, &mad, &length, 0), -EBADF);
}

CASE(an_unanswered_request_is_repeated_and_then_returned, "local+two_devices")
{
	struct agent client = open_agent("soft0", VENDOR_CLASS, 0, 0);
	struct agent server = open_agent("soft1", VENDOR_CLASS, 0, UMAD_METHOD_GET);
	struct mad mad;

	for (int lid = 2; lid; lid = lid == 2 ? NOBODYS_LID : 0) {
		double start = now();
		address_vendor(&mad, lid);
		CHECK_OK(umad_send(client.port, client.id, &mad, MAD_SIZE, 20, 2));
		CHECK(readable(client.port, FOREVER));
		CHECK(now() - start >= 0.06);
		take(client, &mad);
		CHECK_EQ(umad_status(&mad), ETIMEDOUT);
		CHECK_EQ(mad.header.method, UMAD_METHOD_GET);
	}
	for (int i = 0; i < 3; i++)
		take(server, &mad);
	CHECK_EQ(umad_poll(server.port, 20), -ETIMEDOUT);
}

CASE(the_subnets_own_agents_are_never_too_slow, "local+two_devices")
{
	struct mad mad;

	/* A new port's thread is about to look at the timers. */
	for (int i = 0; i < 20; i++) {
		struct agent agent = open_agent(NULL, UMAD_CLASS_SUBN_ADM, 1, 0);
		address(&mad, first_port().sm_lid, UMAD_CLASS_SUBN_ADM, UMAD_SA_METHOD_GET_TABLE, UMAD_SA_ATTR_PORT_INFO_REC, 0);
		CHECK_OK(umad_send(agent.port, agent.id, &mad, MAD_SIZE, 1, 0));
		CHECK_EQ(take(agent, &mad), SA_DATA + (65 + 2) * 72);
		CHECK_OK(umad_close_port(agent.port));
	}
}

CASE(a_transfer_of_many_segments_goes_between_programs, "asleep+two_devices")
{
	struct agent agent = {0};
	struct mad mad;

	AT(B) agent = open_agent("soft1", VENDOR_CLASS, 1, UMAD_METHOD_GET);
	AT(A) {
		agent = open_agent("soft0", VENDOR_CLASS, 1, 0);
		address_vendor(&mad, 2);
		CHECK_OK(umad_send(agent.port, agent.id, &mad, MAD_SIZE, FOREVER, 0));
	}
	AT(B) {
		take(agent, &mad);
		CHECK_EQ(be16toh(umad_get_mad_addr(&mad)->lid), 1);
		mad.header.method = UMAD_METHOD_GET_RESP;
		mad.sa.rmpp_hdr.rmpp_rtime_flags = UMAD_RMPP_FLAG_ACTIVE;
		fill(&mad.bytes[VENDOR_DATA], 5000, 1);
		CHECK_OK(umad_send(agent.port, agent.id, &mad, VENDOR_DATA + 5000, 0, 0));
	}
	AT(A) {
		int length = MAD_SIZE;
		CHECK_FAILS(umad_recv(agent.port, &mad, &length, FOREVER), -ENOSPC, ENOSPC);
		CHECK_EQ(length, VENDOR_DATA + 5000);
		CHECK_EQ(take(agent, &mad), length);
		CHECK_PATTERN(&mad.bytes[VENDOR_DATA], 5000, 1);
	}
}

CASE(an_agent_may_take_a_table_segment_by_segment, "local+two_devices")
{
	struct umad_reg_attr attr = {.mgmt_class = UMAD_CLASS_SUBN_ADM, .mgmt_class_version = 2, .flags = 2};
	struct agent agent = {.port = umad_open_port(NULL, 0)};
	struct mad whole, mad;

	CHECK_EQ(umad_register2(agent.port, &attr, (uint32_t *)&agent.id), EINVAL);
	attr.flags = UMAD_USER_RMPP;
	CHECK_OK(umad_register2(agent.port, &attr, (uint32_t *)&agent.id));
	address(&mad, first_port().sm_lid, UMAD_CLASS_SUBN_ADM, UMAD_SA_METHOD_GET_TABLE, UMAD_SA_ATTR_NODE_REC, 0);
	whole = mad;
	CHECK_EQ(ask(&whole), SA_DATA + 3 * 112);

	CHECK_OK(umad_send(agent.port, agent.id, &mad, MAD_SIZE, FOREVER, 0));
	CHECK_EQ(take(agent, &mad), MAD_SIZE);
	CHECK(!readable(agent.port, 0));
	mad.sa.rmpp_hdr.rmpp_type = 2;
	mad.sa.rmpp_hdr.paylen_newwin = htobe32(9);
	CHECK_OK(umad_send(agent.port, agent.id, &mad, MAD_SIZE, 0, 0));
	take(agent, &mad);
	CHECK_EQ(be32toh(mad.sa.rmpp_hdr.seg_num), 2);
	CHECK_OK(memcmp(mad.sa.data, &whole.bytes[MAD_SIZE], 3 * 112 - UMAD_LEN_SA_DATA));
}

CASE(a_method_has_one_agent_for_as_long_as_that_lives, "asleep")
{
	long get[16 / sizeof(long)] = {1L << UMAD_METHOD_GET};
	struct mad mad;

	AT(B) open_agent(NULL, VENDOR_CLASS, 0, UMAD_METHOD_GET);
	if (here(A)) {
		struct agent agent = open_agent(NULL, VENDOR_CLASS, 0, UMAD_METHOD_SET);
		CHECK_EQ(umad_register(agent.port, VENDOR_CLASS, 1, 0, get), -EPERM);
		peer_kill();
		address_vendor(&mad, 1);
		ask(&mad);
		CHECK_EQ(be16toh(mad.header.status), UMAD_STATUS_ATTR_NOT_SUPPORTED);
		CHECK_THAT(umad_register(agent.port, VENDOR_CLASS, 1, 0, get), >=, 0);
	} else {
		pause();
	}
}

static void *wait_for_ever(void *port)
{
	struct mad mad;
	int length = MAD_SIZE;

	fail(HERE, "umad_recv returned %d", umad_recv(*(int *)port, &mad, &length, -1));
}

CASE(a_thread_that_waits_can_be_cancelled, ALONE)
{
	struct agent agent = open_agent(NULL, 1, 0, 0);
	pthread_t thread;
	void *result;

	CHECK_OK(pthread_create(&thread, NULL, wait_for_ever, &agent.port));
	settle();
	CHECK_OK(pthread_cancel(thread));
	CHECK_OK(pthread_join(thread, &result));
	CHECK(result == PTHREAD_CANCELED);
	CHECK_OK(umad_close_port(agent.port));
}

CASE(a_port_is_a_managers_while_its_issm_file_is_open, ALONE)
{
	const uint32_t is_sm = htobe32(2);
	char path[64];

	CHECK_OK(umad_get_issm_path(NULL, 0, path, sizeof path));
	for (int round = 0; round < 2; round++) {
		CHECK(!(first_port().capmask & is_sm));
		int held = open(path, O_RDWR);
		CHECK_THAT(held, >=, 0);
		CHECK(first_port().capmask & is_sm);
		CHECK_FAILS(open(path, O_NONBLOCK), -1, EAGAIN);
		CHECK_OK(close(held));
	}
}

static struct agent inherited;

static void use_inherited_port(void) { CHECK_FAILS(umad_unregister(inherited.port, inherited.id), -1, EBADF); }

CASE(a_forked_child_is_told_that_it_has_no_ports, ALONE)
{
	listen_in();
	inherited = open_agent(NULL, 1, 0, 0);
	CHECK_OK(wait_status(spawn(use_inherited_port)));
	SAID("*a management port does not survive fork*");
	CHECK_OK(umad_unregister(inherited.port, inherited.id));
}
