/* What each call sends, and what it makes of answers, losses, redirections and errors. */
#include <errno.h>

#include "probe.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

static int classes[] = { IB_SMI_CLASS, IB_SMI_DIRECT_CLASS, IB_SA_CLASS, IB_PERFORMANCE_CLASS,
			 IB_BOARD_MGMT_CLASS, IB_CC_CLASS, 0x0a, 0x32 };
static struct ibmad_port *port;
static const char *steps;
static ib_portid_t start, to, found;
static uint8_t data[1024];
static int status;

/* Prints the first `size` bytes that the call left in `data`. */
#define CALL(size, succeeded)                                                  \
	do {                                                                   \
		printf("== %s: %s\n", steps, #succeeded);                      \
		script(steps);                                                 \
		seed(__LINE__);                                                \
		fill(data, sizeof data);                                       \
		memcpy(&to, &start, sizeof to);                                \
		memset(&found, 0, sizeof found);                               \
		status = 0;                                                    \
		if (succeeded) {                                               \
			show("data", data, size);                              \
			show("to", &to, sizeof to);                            \
			show("found", &found, sizeof found);                   \
		}                                                              \
		printf("status %#x\n", status);                                \
	} while (0)

static void probe_rpc(int class)
{
	ib_rpc_cc_t rpc = { .mgtclass = class, .method = 2, .attr = { 0x12, 0x3456 }, .dataoffs = 64,
			    .datasz = 64, .mkey = 5, .mask = 6, .oui = 7, .cckey = 8,
			    .trid = 0x1122334455667788 };
	ib_rmpp_hdr_t rmpp = { 1, 3, 0, { 4 }, { 5 } };
	ib_rpc_t *plain = (ib_rpc_t *)&rpc;

	CALL(256, mad_encode(data, plain, &to.drpath, data + 512) == data + 256);
	CALL(0, mad_send_via(plain, &to, &rmpp, data, port) == 0);
	CALL(64, mad_rpc(port, plain, &to, data + 512, data));
	printf("%#x %d %d\n", rpc.rstatus, rpc.error, rpc.trid == 0x1122334455667788);
	rpc.rstatus = 0;
	CALL(64, mad_rpc_rmpp(port, plain, &to, &rmpp, data));
	show("rmpp", &rmpp, sizeof rmpp);
	printf("%u\n", rpc.recsz);
	rpc.method |= IB_MAD_RESPONSE;
	memset(data, 0, sizeof data);
	printf("%d\n", mad_build_pkt(data, plain, &to, &rmpp, NULL));
	show("packet", data, umad_size() + IB_MAD_SIZE);
}

static void probe_services(void)
{
	ib_sa_call_t sa = { .attrid = 0x11, .mod = 2, .mask = 3, .method = 0x12 };
	ibmad_gid_t gid = { 0xfe, 0x80, [15] = 4 };
	uint64_t guid = 0x77;

	CALL(192, pma_query_via(data, &to, 3, 0, IB_GSI_PORT_COUNTERS, port));
	CALL(192, performance_reset_via(data, &to, 3, 0, 20, IB_GSI_PORT_COUNTERS, port));
	CALL(192, performance_reset_via(data, &to, 3, 0x123456, 0, IB_GSI_PORT_COUNTERS_EXT, port));
	CALL(224, cc_query_status_via(data, &to, IB_CC_ATTR_CONGESTION_LOG, 1, 0, &status, port, 9));
	CALL(192, cc_config_status_via(data + 512, data, &to, 0x14, 1, 0, &status, port, 9));
	CALL(200, sa_rpc_call(port, data, &to, &sa, 0));
	printf("%u\n", sa.recsz);
	CALL(64, (status = ib_path_query_via(port, gid, to.gid, &to, memset(data, 0, 256))) >= 0);
	CALL(108, ib_node_query_via(port, guid, &to, memset(data, 0, 256)) == 0);
	ignore_smp_data = true;
	CALL(0, ib_resolve_guid_via(&found, &guid, &to, 0, port) == 0);
	ignore_smp_data = false;
	CALL(0, ib_resolve_gid_via(&found, gid, &to, 0, port) == 0);
	for (unsigned method = 1; method <= 7; method++) {
		ib_vendor_call_t vendor = { method, method & 1 ? 0x32 : 0x0a, 2, 3, 4, 0, {} };
		ib_bm_call_t bm = { method % 4, 0x21, method / 4, 0, 6 };

		CALL(216, ib_vendor_call_via(data, &to, &vendor, port));
		CALL(192, bm_call_via(data, &to, &bm, port));
		printf("%" PRIx64 "\n", bm.bkey);
	}
}

static void probe_resolving(void)
{
	const char *addresses[] = { "7", "0x10", "0", "49152", "0,1,2", "3,0,1", "fe80::5", "" };
	char text[20];

	ignore_smp_data = true;
	CALL(0, ib_resolve_smlid_via(&found, 0, port) == 0);
	CALL(16, ib_resolve_self_via(&found, &status, (ibmad_gid_t *)data, port) == 0);
	CALL(0, ib_resolve_smlid(&found, 0) == 0);
	for (size_t i = 0; i < COUNT(addresses) * 5; i++) {
		printf("%s as %zu\n", strcpy(text, addresses[i / 5]), i % 5);
		CALL(0, ib_resolve_portid_str_via(&found, text, i % 5, NULL, port) == 0);
	}
}

static void probe_server(int class, int method)
{
	void *umad;

	script("");
	printf("%d %d\n", !mad_receive_via(data, 1, port), errno == ETIMEDOUT);
	incoming(class, method);
	umad = mad_receive_via(NULL, 0, port);
	printf("%d\n", mad_respond_via(umad, NULL, method, port));
	mad_free(umad);
}

static void probe_settings(void)
{
	long methods[2] = { 6 };

	printf("%d\n", !mad_rpc_open_port("none", 9, classes, 1));
	printf("%d %d\n", mad_get_timeout(port, 0), mad_get_retries(port));
	printf("%d\n", madrpc_set_retries(0));
	printf("%d\n", madrpc_set_retries(2));
	printf("%d\n", madrpc_set_timeout(70));
	printf("%d %d\n", mad_get_timeout(port, 0), mad_get_retries(port));
	mad_rpc_set_timeout(port, 50);
	mad_rpc_set_retries(port, 3);
	smp_mkey_set(port, 0xabcdef);
	printf("%d %d\n", mad_get_timeout(port, 0), mad_get_timeout(port, 4));
	printf("%d %" PRIx64 "\n", mad_rpc_portid(port), smp_mkey_get(port));
	printf("%d\n", mad_register_server_via(0x33, 0, NULL, IB_OPENIB_OUI, port));
	printf("%d\n", mad_register_server_via(0x33, 0, NULL, IB_OPENIB_OUI, port));
	printf("%d\n", mad_register_server_via(0x0b, 1, methods, 0, port));
	for (int class = 0; class < 256; class++)
		if (mad_rpc_class_agent(port, class) < 0)
			printf("%d\n", mad_register_client_via(class, 0, port));
}

void probe_calls(void)
{
	const char *scripts[] = { "A", "SS", "LL", "LLL", "E", "R" };
	const ib_portid_t starts[] = {
		{ .lid = 5 },
		{ .lid = 6, .qp = 2, .qkey = 3, .sl = 4, .pkey_idx = 1, .grh_present = 1, .gid = { 9 } },
		{ .drpath = { 2, { 0, 1, 7 } } },
		{ .lid = 5, .drpath = { 1, { 0, 3 }, 8, 0xffff } },
	};

	port = mad_rpc_open_port("adapter", 1, classes, COUNT(classes));
	madrpc_init(NULL, 0, classes, 3);
	probe_settings();
	for (size_t i = 0; i < COUNT(scripts) * COUNT(starts); i++) {
		steps = scripts[i / COUNT(starts)];
		memcpy(&start, &starts[i % COUNT(starts)], sizeof start);
		CALL(64, smp_query_status_via(data, &to, 0x15, 2, 0, &status, port));
		CALL(64, smp_set_via(data, &to, 0x15, 2, 30, port));
		if (start.lid)
			probe_services();
		for (int *class = classes; class < classes + COUNT(classes); class++)
			probe_rpc(*class | (i & 1 || *class == IB_CC_CLASS ? IB_MAD_RPC_VERSION1 : 0));
	}
	steps = "A";
	probe_resolving();
	for (size_t i = 0; i < COUNT(classes) * 3; i++)
		if (classes[i / 3] != IB_CC_CLASS) /* rdma-core answers with a stray CC_Key. */
			probe_server(classes[i / 3], 1 + i % 3);
	mad_rpc_close_port(port);
}
