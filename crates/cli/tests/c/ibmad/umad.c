/* A scripted libibumad. Being in the program, it comes before the real one. */
#include <errno.h>

#include "probe.h"

struct message {
	struct ib_user_mad header;
	uint8_t mad[IB_MAD_SIZE];
};

static struct message queue[4];
static int queued, agents;
static bool serving;
static const char *steps = "";
bool ignore_smp_data;

void script(const char *new_steps)
{
	steps = new_steps;
	queued = 0;
}

void incoming(int class, int method)
{
	struct message *request = &queue[queued++];

	serving = true;
	fill(request, sizeof *request);
	request->header.status = 0;
	request->header.addr.grh_present = 0;
	request->header.addr.pkey_index = 0;
	request->header.addr.qpn = htonl(class == IB_SMI_CLASS ? 0 : 1);
	request->mad[1] = class;
	request->mad[3] = method;
}

size_t umad_size(void) { return sizeof(struct ib_user_mad); }
void *umad_get_mad(void *umad) { return ((struct message *)umad)->mad; }
int umad_get_pkey(void *umad) { return ((struct ib_user_mad *)umad)->addr.pkey_index; }
int umad_init(void) { return 0; }

int umad_set_pkey(void *umad, int index)
{
	((struct ib_user_mad *)umad)->addr.pkey_index = index;
	return 0;
}

int umad_open_port(const char *adapter, int number)
{
	printf("open %s %d\n", adapter ?: "any", number);
	return number == 9 ? -ENODEV : 40;
}

int umad_close_port(int port)
{
	return printf("close %d\n", port) < 0;
}

int umad_register(int port, int class, int version, uint8_t rmpp, long methods[2])
{
	printf("register %d %#x %d %d %lx\n", port, class, version, rmpp, methods ? *methods : 0);
	return agents++;
}

int umad_register_oui(int port, int class, uint8_t rmpp, uint8_t oui[3], long methods[2])
{
	show("oui", oui, 3);
	return umad_register(port, class, 1, rmpp, methods);
}

int umad_send(int port, int agent, void *umad, int length, int timeout, int retries)
{
	struct message request = *(struct message *)umad, *answer = &queue[queued++];
	ib_mad_addr_t *to = &request.header.addr;
	char step = *steps ? *steps++ : 'A';

	*answer = request;
	/* A library makes up its own ids, which fit in the lower half. */
	if (!request.mad[8])
		memset(request.mad + 12, 0, 4);
	if (ignore_smp_data && request.mad[1] == IB_SMI_DIRECT_CLASS)
		memset(request.mad + IB_SMP_DATA_OFFS, 0, IB_SMP_DATA_SIZE);
	/* Nothing answers a response, so we give it no timeout, though rdma-core does. */
	if (serving)
		timeout = 0;
	printf("send %d %d %d %d %d", port, agent, length, timeout, retries);
	printf(" to %x %x %x %d %d\n", to->lid, to->qpn, to->qkey, to->sl, to->pkey_index);
	if (to->grh_present)
		show("grh", &to->gid_index, 3 + sizeof to->gid + sizeof to->flow_label);
	show("mad", request.mad, IB_MAD_SIZE);

	answer->header.status = step == 'L' ? ETIMEDOUT : 0;
	fill(answer->mad + 24, IB_MAD_SIZE - 24);
	answer->mad[3] |= IB_MAD_RESPONSE;
	answer->mad[4] = request.mad[1] == IB_SMI_DIRECT_CLASS ? 0x80 : 0;
	answer->mad[5] = step == 'E' ? 0x1c : step == 'R' ? IB_MAD_STS_REDIRECT : 0;
	/* A valid RMPP version, and in PortInfo unicast LIDs. */
	answer->mad[24] = answer->mad[80] = answer->mad[82] = 1;
	if (step == 'S') {
		queue[queued++] = *answer;
		answer->mad[15] ^= 1;
		answer->mad[64] ^= 1;
	}
	return 0;
}

int umad_recv(int port, void *umad, int *length, int timeout)
{
	(void)port, (void)timeout;
	if (!queued) {
		errno = ETIMEDOUT;
		return -ETIMEDOUT;
	}
	memcpy(umad, queue, sizeof *queue);
	memmove(queue, queue + 1, --queued * sizeof *queue);
	*length = IB_MAD_SIZE;
	return 0;
}
