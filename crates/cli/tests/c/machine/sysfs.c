/* What /sys and /dev say about the adapters, against what the verbs say. */
#include <endian.h>
#include <glob.h>
#include <net/if.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "said.h"

#define MACHINES "local local+two_devices local+ethernet local+ethernet+two_devices"

int ibv_read_sysfs_file(const char *dir, const char *file, char *buf, size_t size);
const char *ibv_get_sysfs_path(void);

__attribute__((format(printf, 1, 2))) static char *text(const char *format, ...)
{
	va_list arguments;
	char *result;

	va_start(arguments, format);
	CHECK(vasprintf(&result, format, arguments) >= 0);
	va_end(arguments);
	return result;
}

/* Reads the file both through the C library and through ours. */
static void check_file(const char *dir, const char *name, const char *expected)
{
	FILE *file = MUST(fopen(text("%s/%s", dir, name), "r"));
	char line[128] = "", ours[128] = "";

	CHECK(fread(line, 1, sizeof line - 1, file));
	CHECK_OK(fclose(file));
	ibv_read_sysfs_file(dir, name, ours, sizeof ours);
	if (strcmp(line, text("%s\n", expected)) || strcmp(ours, expected))
		fail(HERE, "%s/%s has \"%s\" and \"%s\", not \"%s\"", dir, name, line, ours, expected);
}

static char *in_groups(const void *bytes, size_t length)
{
	const uint8_t *byte = bytes;
	char *first = text("%02x%02x", byte[0], byte[1]);

	return length == 2 ? first : text("%s:%s", first, in_groups(byte + 2, length - 2));
}

static int count_matches(const char *pattern)
{
	glob_t found;

	CHECK_OK(glob(pattern, 0, NULL, &found));
	return found.gl_pathc;
}

static void for_each_device(void (*check)(struct ibv_context *))
{
	int count;
	struct ibv_device **devices = MUST(ibv_get_device_list(&count));

	CHECK_EQ(count_matches(text("%s/class/infiniband/*", ibv_get_sysfs_path())), count);
	CHECK_EQ(count_matches("/dev/infiniband/uverbs*"), count);
	for (; *devices; devices++) {
		struct ibv_context *context = MUST(ibv_open_device(*devices));

		check(context);
		CHECK_OK(ibv_close_device(context));
	}
}

static void check_attributes(struct ibv_context *context)
{
	const char *dir = context->device->ibdev_path;
	struct ibv_device_attr device;
	struct ibv_port_attr port;
	__be16 pkey;

	CHECK_OK(ibv_query_device(context, &device));
	CHECK_OK(ibv_query_port(context, PORT, &port));
	CHECK_OK(ibv_query_pkey(context, PORT, 0, &pkey));
	check_file(dir, "node_guid", in_groups(&device.node_guid, 8));
	check_file(dir, "sys_image_guid", in_groups(&device.sys_image_guid, 8));
	check_file(dir, "fw_ver", device.fw_ver);
	check_file(dir, "node_type", text("%d: CA", context->device->node_type));
	check_file(dir, "ports/1/state", text("%d: ACTIVE", port.state));
	check_file(dir, "ports/1/phys_state", text("%d: LinkUp", port.phys_state));
	check_file(dir, "ports/1/lid", text("0x%x", port.lid));
	check_file(dir, "ports/1/sm_lid", text("0x%x", port.sm_lid));
	check_file(dir, "ports/1/cap_mask", text("0x%08x", port.port_cap_flags));
	check_file(dir, "ports/1/pkeys/0", text("0x%04x", be16toh(pkey)));
	check_file(dir, "ports/1/link_layer",
		   port.link_layer == IBV_LINK_LAYER_ETHERNET ? "Ethernet" : "InfiniBand");
	CHECK(port.active_width == 2 && port.active_speed == 32);
	check_file(dir, "ports/1/rate", "100 Gb/sec (4X EDR)");
	check_file(context->device->dev_path, "ibdev", context->device->name);
}

CASE(attributes_match_the_queries, MACHINES)
{
	for_each_device(check_attributes);
}

CASE(a_fault_shows_in_the_state, "local+two_devices local+ethernet+two_devices")
{
	const char *first = "/sys/class/infiniband/soft0/ports/1", *second = "/sys/class/infiniband/soft1/ports/1";

	CHECK_OK(softverbs("fault add port-down,device=soft1").status);
	check_file(first, "state", "4: ACTIVE");
	check_file(second, "state", "1: DOWN");
	CHECK_OK(softverbs("fault clear").status);
	check_file(second, "state", "4: ACTIVE");
}

static void check_gids(struct ibv_context *context)
{
	const char *dir = text("/sys/class/infiniband/%s/ports/1", context->device->name);
	struct ibv_port_attr port;

	CHECK_OK(ibv_query_port(context, PORT, &port));
	CHECK_EQ(count_matches(text("%s/gids/*", dir)), port.gid_tbl_len);
	for (int index = 0; index < port.gid_tbl_len; index++) {
		char interface[IF_NAMESIZE];
		struct ibv_gid_entry entry;
		union ibv_gid gid;

		CHECK_OK(ibv_query_gid(context, PORT, index, &gid));
		check_file(dir, text("gids/%d", index), in_groups(&gid, sizeof gid));
		if (ibv_query_gid_ex(context, PORT, index, &entry, 0))
			continue;
		check_file(dir, text("gid_attrs/types/%d", index),
			   entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2" : "IB/RoCE v1");
		if (entry.ndev_ifindex)
			check_file(dir, text("gid_attrs/ndevs/%d", index),
				   MUST(if_indextoname(entry.ndev_ifindex, interface)));
	}
}

CASE(gids_match_the_table, MACHINES)
{
	for_each_device(check_gids);
}

static void check_place(struct ibv_context *context)
{
	static char *previous = "";
	const struct ibv_device *device = context->device;
	const char *node = text("/dev/infiniband/%s", device->dev_name);
	char *card = MUST(realpath(text("%s/device", device->ibdev_path), NULL));
	struct stat status;

	/* UCX and Mooncake drop a device that fails these. */
	CHECK_OK(stat(node, &status));
	CHECK(S_ISCHR(status.st_mode));
	CHECK_OK(access(node, R_OK | W_OK));
	CHECK_OK(strcmp(MUST(realpath(text("%s/../..", device->ibdev_path), NULL)), card));

	CHECK(strstr(card, "/sys/devices/") == card);
	CHECK_OK(strcmp(MUST(realpath(text("%s/device", device->dev_path), NULL)), card));
	check_file(card, "numa_node", "-1");
	CHECK_EQ(count_matches(text("%s/net/*", card)), 1);

	/* NCCL takes devices whose paths differ only in the last four characters for one card. */
	CHECK(strncmp(card, previous, strlen(card) - 4));
	previous = card;
}

CASE(each_adapter_has_a_node_and_a_card, MACHINES)
{
	for_each_device(check_place);
}
