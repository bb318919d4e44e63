/* Subscriptions to the administrator's notices, and the groups that librdmacm joins through it. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <infiniband/umad_sa_mcm.h>
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "mad.h"

enum { GROUP_CREATED = 66, GROUP_DELETED = 67 };

static struct sockaddr_in group = {.sin_family = AF_INET};
/* What Linux makes of 239.1.2.3. */
static const uint8_t mgid[16] = {0xff, 0x12, 0x40, 0x01, 0xff, 0xff, [12] = 0x0f, 1, 2, 3};

static void address_administrator(struct mad *mad, int method, int attribute)
{
	umad_port_t port;

	CHECK_OK(umad_get_port("soft0", PORT, &port));
	address(mad, port.sm_lid, UMAD_CLASS_SUBN_ADM, method, attribute, 0);
	CHECK_OK(umad_release_port(&port));
}

/* Returns the agent that gets the reports of every generic trap. */
static struct agent subscribe(void)
{
	struct agent reports = open_agent("soft0", UMAD_CLASS_SUBN_ADM, 1, UMAD_METHOD_REPORT);
	struct mad mad;

	address_administrator(&mad, UMAD_METHOD_SET, UMAD_ATTR_INFORM_INFO);
	memset(mad.sa.data + 16, 0xff, 20);
	mad.sa.data[22] = mad.sa.data[23] = 1;
	ask(&mad);
	CHECK_OK(mad.header.status);
	return reports;
}

static void expect_report(struct agent reports, int trap)
{
	struct mad mad;

	take(reports, &mad);
	CHECK_EQ(mad.header.method, UMAD_METHOD_REPORT);
	CHECK_EQ(be16toh(mad.header.attr_id), UMAD_ATTR_NOTICE);
	CHECK_EQ(mad.sa.data[5], trap);
	CHECK_OK(memcmp(mad.sa.data + 16, mgid, sizeof mgid));
	mad.header.method = UMAD_METHOD_REPORT_RESP;
	CHECK_OK(umad_send(reports.port, reports.id, &mad, MAD_SIZE, 0, 0));
}

/* The group's LID in the administrator's table, or zero. */
static int listed_lid(void)
{
	struct mad mad;

	address_administrator(&mad, UMAD_METHOD_GET, UMAD_SA_ATTR_MCMEMBER_REC);
	mad.sa.comp_mask = htobe64(UMAD_SA_MCM_COMP_MASK_MGID);
	memcpy(mad.sa.data, mgid, sizeof mgid);
	ask(&mad);
	return mad.header.status ? 0 : be16toh(((struct umad_sa_mcmember_record *)mad.sa.data)->mlid);
}

/* An id with an event that says how its join has gone. */
static struct rdma_cm_id *join(const char *address)
{
	struct sockaddr_in local = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
	struct rdma_cm_id *id;

	group.sin_addr.s_addr = inet_addr(address);
	CHECK_OK(rdma_create_id(NULL, &id, NULL, RDMA_PS_UDP));
	CHECK_OK(rdma_bind_addr(id, (void *)&local));
	rdma_join_multicast(id, (void *)&group, NULL);
	CHECK(id->event);
	return id;
}

static void leave(struct rdma_cm_id *id)
{
	CHECK_OK(rdma_ack_cm_event(id->event));
	id->event = NULL;
	CHECK_OK(rdma_leave_multicast(id, (void *)&group));
}

CASE(a_port_is_in_a_group_while_any_of_its_programs_is, "asleep")
{
	struct agent reports = {0};
	struct rdma_cm_id *id = NULL;

	AT(A) reports = subscribe();
	AT(B) id = join("239.1.2.3");
	AT(A) {
		expect_report(reports, GROUP_CREATED);
		id = join("239.1.2.3");
		CHECK_EQ(id->event->event, RDMA_CM_EVENT_MULTICAST_JOIN);
		CHECK_EQ(id->event->param.ud.ah_attr.dlid, listed_lid());
		leave(id);
		CHECK(listed_lid());
	}
	AT(B) CHECK_OK(rdma_destroy_id(id));
	AT(A) {
		expect_report(reports, GROUP_DELETED);
		CHECK_EQ(listed_lid(), 0);
	}
}

static void join_and_exit(void)
{
	join("239.1.2.3");
	exit(0);
}

CASE(a_process_that_ends_leaves_its_groups, "asleep")
{
	AT(B) join("239.1.2.3");
	AT(A) {
		CHECK(listed_lid());
		peer_kill();
		CHECK_EQ(listed_lid(), 0);

		struct agent reports = subscribe();
		CHECK_OK(wait_status(spawn(join_and_exit)));
		expect_report(reports, GROUP_CREATED);
		expect_report(reports, GROUP_DELETED);
	}
}

static void expect_group_event(struct rdma_cm_id *id, enum rdma_cm_event_type type, int status)
{
	struct rdma_cm_event *event;

	CHECK(readable(id->channel->fd, FOREVER));
	CHECK_OK(rdma_get_cm_event(id->channel, &event));
	CHECK_EQ(event->event, type);
	CHECK_EQ(event->status, status);
	CHECK(event->param.ud.private_data == &group);
	CHECK_OK(rdma_ack_cm_event(event));
}

/* A manager that takes over knows no groups, and so asks each port's programs to register again. */
CASE(a_program_is_told_to_join_again_after_a_reregistration, "local asleep")
{
	struct rdma_cm_id *id = NULL;

	AT(B) {
		leave(id = join("239.1.2.3"));
		CHECK_OK(rdma_migrate_id(id, MUST(rdma_create_event_channel())));
	}
	for (int round = 0; round < 2; round++) {
		AT(B) {
			CHECK_OK(rdma_join_multicast(id, (void *)&group, &group));
			expect_group_event(id, RDMA_CM_EVENT_MULTICAST_JOIN, 0);
			settle();
			CHECK(!readable(id->channel->fd, 0));
		}
		AT(A) {
			uint8_t info[UMAD_LEN_SMP_DATA] = {0};

			smp(0, UMAD_METHOD_GET, UMAD_SM_ATTR_PORT_INFO, PORT, info);
			/* The states stay as they are. */
			info[32] &= 0xf0, info[33] &= 0x0f;
			info[51] |= 0x80;
			smp(0, UMAD_METHOD_SET, UMAD_SM_ATTR_PORT_INFO, PORT, info);
		}
		AT(B) {
			expect_group_event(id, RDMA_CM_EVENT_MULTICAST_ERROR, -ENETRESET);
			CHECK_OK(rdma_leave_multicast(id, (void *)&group));
		}
	}
}

static int administrator;

static void release_administrator(__attribute__((unused)) int number) { close(administrator); }

/* A starved process can hold the administrator's lock for longer than a request waits for it. */
CASE(a_leave_that_is_lost_is_sent_again, ALONE NATIVE)
{
	struct rdma_cm_id *id = join("239.1.2.3");
	struct flock lock = {.l_type = F_WRLCK, .l_start = 1LL << 41, .l_len = 1};
	char path[4096];

	snprintf(path, sizeof path, "%s/%s.fabric/agents", MUST(getenv("SOFTVERBS_DIR")),
		 MUST(getenv("SOFTVERBS_FABRIC")));
	administrator = open(path, O_RDWR);
	CHECK_OK(fcntl(administrator, F_OFD_SETLK, &lock));
	signal(SIGALRM, release_administrator);
	ualarm(500000, 0);
	leave(id);
	CHECK_EQ(listed_lid(), 0);
}

CASE(a_join_fails_when_the_switch_has_no_room, ALONE NATIVE)
{
	struct rdma_cm_id *id = join("239.1.0.0");
	int joined = 1;

	do
		group.sin_addr.s_addr = htonl(ntohl(group.sin_addr.s_addr) + 1);
	while (!rdma_join_multicast(id, (void *)&group, NULL) && ++joined < 1000);
	/* One more is the broadcast group. */
	CHECK_EQ(joined, 511);
	CHECK_EQ(id->event->event, RDMA_CM_EVENT_MULTICAST_ERROR);
	CHECK_EQ(id->event->status, -EINVAL);
	leave(id);
}
