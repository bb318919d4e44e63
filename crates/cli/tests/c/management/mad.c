#include "mad.h"

#include <string.h>

static int version_of(int class)
{
	return class == UMAD_CLASS_SUBN_ADM ? UMAD_SA_CLASS_VERSION : 1;
}

struct agent open_agent(const char *adapter, int class, int rmpp_version, int method)
{
	long methods[16 / sizeof(long)] = {1L << method};
	struct agent agent = {.port = umad_open_port(adapter, 0)};

	CHECK_THAT(agent.port, >=, 0);
	agent.id = umad_register(agent.port, class, version_of(class), rmpp_version, method ? methods : NULL);
	CHECK_THAT(agent.id, >=, 0);
	return agent;
}

void address(struct mad *mad, int lid, int class, int method, int attribute, uint32_t modifier)
{
	static uint32_t transactions;

	memset(mad, 0, sizeof *mad);
	mad->header = (struct umad_hdr){
		.base_version = 1,
		.mgmt_class = class,
		.class_version = version_of(class),
		.method = method,
		.tid = htobe64(++transactions),
		.attr_id = htobe16(attribute),
		.attr_mod = htobe32(modifier),
	};
	CHECK_OK(umad_set_addr(mad, lid, (class & 0x7f) != 1, 0, UMAD_QKEY));
}

int take(struct agent agent, struct mad *mad)
{
	int length = sizeof mad->bytes;

	CHECK_EQ(umad_recv(agent.port, mad, &length, FOREVER), agent.id);
	return length;
}

int ask(struct mad *mad)
{
	int class = mad->header.mgmt_class;
	struct agent agent = open_agent("soft0", class, class == UMAD_CLASS_SUBN_ADM, 0);

	CHECK_OK(umad_send(agent.port, agent.id, mad, MAD_SIZE, FOREVER, 0));
	int length = take(agent, mad);
	CHECK_OK(umad_status(mad));
	CHECK_OK(umad_close_port(agent.port));
	return length;
}

void smp(int hops, int method, int attribute, uint32_t modifier, uint8_t *data)
{
	struct mad mad;

	address(&mad, PERMISSIVE_LID, DIRECTED, method, attribute, modifier);
	mad.smp.dr_slid = mad.smp.dr_dlid = PERMISSIVE_LID;
	mad.smp.hop_cnt = hops;
	mad.smp.initial_path[1] = PORT;
	memcpy(mad.smp.data, data, UMAD_LEN_SMP_DATA);
	ask(&mad);
	CHECK_EQ(be16toh(mad.smp.status), UMAD_SMP_DIRECTION);
	memcpy(data, mad.smp.data, UMAD_LEN_SMP_DATA);
}
