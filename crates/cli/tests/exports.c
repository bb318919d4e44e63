/* Prints what the functions that need no device answer, one fact a line. A value that the library
 * does not know prints nothing, so a newer library prints more than an older one, never less. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/umad_str.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <strings.h>

int ibv_read_sysfs_file(const char *dir, const char *file, char *buf, size_t size);
void ibv_copy_qp_attr_from_kern(void *to, void *from);
void ibv_copy_path_rec_from_kern(void *to, void *from);
void ibv_copy_path_rec_to_kern(void *to, void *from);

#define NAME(f, i) \
	if (strncasecmp(f(i), "unknown", 7)) \
		printf(#f " %d %s\n", i, f(i))
#define NUMBER(f, i, unknown) \
	if ((int)f(i) != unknown) \
		printf(#f " %d %d\n", i, f(i))
#define COPY(f) copy(#f, f)
#define REFUSED(call, failure) \
	errno = 0; \
	printf(#call " %s\n", (call) == failure && errno == EOPNOTSUPP ? "refused" : "served")

static void copy(const char *name, void (*function)(void *, void *))
{
	_Alignas(8) unsigned char from[160], to[160] = {0};

	for (size_t i = 0; i < sizeof(from); i++)
		from[i] = i + 1;
	function(to, from);
	printf("%s ", name);
	for (size_t i = 0; i < sizeof(to); i++)
		printf("%02x", to[i]);
	printf("\n");
}

static void refusals(void)
{
	void *(*old_device_list)(int *) = dlvsym(RTLD_DEFAULT, "ibv_get_device_list", "IBVERBS_1.0");
	int (*old_destroy_qp)(void *) = dlvsym(RTLD_DEFAULT, "ibv_destroy_qp", "IBVERBS_1.0");
	int (*old_close)(void *) = dlvsym(RTLD_DEFAULT, "ibv_close_device", "IBVERBS_1.0");
	void *(*alloc_dmah)(void *, void *) = dlvsym(RTLD_DEFAULT, "ibv_alloc_dmah", "IBVERBS_1.15");

	REFUSED(old_device_list(NULL), NULL);
	REFUSED(old_destroy_qp(NULL), EOPNOTSUPP);
	REFUSED(old_close(NULL), -1);
	REFUSED(alloc_dmah(NULL, NULL), NULL);
}

static void management_names(void)
{
	for (int class = 0; class < 256; class++) {
		printf("umad_class_str %d %s\n", class, umad_class_str(class));
		printf("umad_common_mad_status_str %d %s\n", class, umad_common_mad_status_str(htons(class)));
		printf("umad_sa_mad_status_str %d %s\n", class, umad_sa_mad_status_str(htons(class << 8)));
		for (int i = 0; i < 256 && (class & 0x7f) < 8; i++) {
			if (*umad_method_str(class, i) != '<')
				printf("umad_method_str %d %d %s\n", class, i, umad_method_str(class, i));
			if (*umad_attribute_str(class, htons(i)) != '<')
				printf("umad_attribute_str %d %d %s\n", class, i, umad_attribute_str(class, htons(i)));
		}
	}
}

int main(int argc, char **argv)
{
	if (argc > 1 && !strcmp(argv[1], "refusals")) {
		refusals();
		return 0;
	}
	for (int i = -2; i < 40; i++) {
		NAME(ibv_node_type_str, i);
		NAME(ibv_port_state_str, i);
		NAME(ibv_event_type_str, i);
		NAME(ibv_wc_status_str, i);
		NAME(rdma_event_str, i);
		NUMBER(ibv_rate_to_mult, i, -1);
		NUMBER(ibv_rate_to_mbps, i, -1);
	}
	for (int i = -2; i < 1300000; i++) {
		NUMBER(mult_to_ibv_rate, i, IBV_RATE_MAX);
		NUMBER(mbps_to_ibv_rate, i, IBV_RATE_MAX);
	}
	for (size_t size = 1; size < 9; size++) {
		char text[8];
		int length = ibv_read_sysfs_file("/proc/sys/kernel", "ostype", text, size);

		printf("ibv_read_sysfs_file %zu %d %s\n", size, length, length < 0 ? "" : text);
	}
	management_names();
	COPY(ibv_copy_qp_attr_from_kern);
	COPY(ibv_copy_path_rec_from_kern);
	COPY(ibv_copy_path_rec_to_kern);
	return 0;
}
