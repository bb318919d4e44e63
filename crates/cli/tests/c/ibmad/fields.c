/* Every field of the installed header, and every dump function of the oldest libibmad tested. */
#include <dlfcn.h>

#include "probe.h"

static void probe_field(enum MAD_FIELDS field)
{
	uint8_t buffer[IB_MAD_SIZE + 8], other[sizeof buffer];
	_Alignas(8) uint8_t value[IB_MAD_SIZE + 8] = {};
	char text[2048];

	fill(buffer, sizeof buffer);
	mad_decode_field(buffer, field, value);
	show("decoded", value, IB_MAD_SIZE);
	printf("%s\n", mad_dump_val(field, text, sizeof text, value));
	printf("%s\n", mad_dump_field(field, text, sizeof text, value));
	/* Longer lines overflow a buffer in rdma-core. */
	if (strlen(text) < 64)
		printf("%d\n", mad_print_field(field, field % 2 ? "label" : NULL, value));

	fill(other, sizeof other);
	mad_encode_field(other, field, value);
	show("encoded", other, sizeof other);

	/* The width says which accessors apply. */
	memset(other, 0xff, sizeof other);
	memset(value, 0, sizeof value);
	mad_decode_field(other, field, value);
	if (value[8]) {
		mad_get_array(buffer, 4, field, value);
		mad_set_array(other, 8, field, value);
	} else if (value[4]) {
		mad_set_field64(other, 8, field, mad_get_field64(buffer, 4, field));
	} else {
		mad_set_field(other, 8, field, mad_get_field(buffer, 4, field));
	}
	show("copied", other, sizeof other);
}

void probe_fields(void)
{
	for (int field = IB_NO_FIELD + 1; field < IB_FIELD_LAST_; field++) {
		printf("field %d %s\n", field, mad_field_name(field));
		for (int round = 0; round < 4 && *mad_field_name(field); round++)
			probe_field(field);
	}
}

static void dump(const char *name, ib_mad_dump_fn *function, int room, void *value, int size)
{
	char text[4096] = "";

	function(text, room, value, size);
	printf("%s %d %d: %s\n", name, room, size, text);
}

static void probe_dump(const char *name, ib_mad_dump_fn *function)
{
	_Alignas(8) uint8_t value[IB_MAD_SIZE + 1] = {};
	char of_one[4096] = "";
	int one[IB_MAD_SIZE] = { 1 };

	for (int size = 1; size <= 64; size += size < 9 ? 1 : 11) {
		fill(value, IB_MAD_SIZE);
		/* Text ends within its size. */
		if (function == mad_dump_nodedesc)
			value[size] = 0;
		dump(name, function, 4096, value, size);
	}
	function(of_one, sizeof of_one, one, sizeof(int));
	if (strstr(of_one, ":.")) {
		for (int room = 30; room < 140; room += 3)
			dump(name, function, room, value, 64);
	} else {
		for (one[0] = -2; one[0] < 260; one[0]++)
			dump(name, function, 4096, one, sizeof(int));
	}
}

static void probe_addresses(void)
{
	const char *routes[] = { "", "0", "0,1,2", "1,2", "0,010", "0,,3", "0,1,", "x", "0,300,-1" };
	char text[100];

	for (size_t i = 0; i < COUNT(routes) * 4; i++) {
		ib_portid_t id = { .lid = i & 1 ? 9 : 0, .grh_present = i & 2 };

		fill(id.gid, sizeof id.gid);
		printf("%d ", str2drpath(&id.drpath, strcpy(text, routes[i / 4]), i & 1, i & 2));
		if (id.drpath.cnt >= 0)
			printf("%s %d ", portid2str(&id), portid2portnum(&id));
		printf("%s\n", drpath2str(&id.drpath, text, sizeof text));
	}
}

/* The names of the functions come on standard input. */
void probe_dumps(void)
{
	char name[100], text[4096];
	uint8_t bytes[IB_MAD_SIZE];

	while (scanf("%99s", name) == 1)
		probe_dump(name, dlsym(RTLD_DEFAULT, name));
	fill(bytes, sizeof bytes);
	mad_dump_fields(text, sizeof text, bytes, sizeof bytes, IB_SA_NR_FIRST_F, IB_SA_NR_LAST_F);
	puts(text);
	for (int size = 0; size < 36; size++)
		xdump(stdout, size % 2 ? "title\n" : NULL, bytes, size);
	probe_addresses();
}
