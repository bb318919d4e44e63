/* A library that is linked with rdma-core. It prints its adapter, and the vendor that accepts that. */
#include <err.h>
#include <infiniband/efadv.h>
#include <infiniband/mlx5dv.h>
#include <infiniband/umad.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <sys/stat.h>

static struct ibv_device **devices;
/* The loader fills a pointer in by another kind of relocation than a call. */
static __typeof__(ibv_open_device) *const volatile open_device = ibv_open_device;

__attribute__((constructor)) static void list_devices(void) { devices = ibv_get_device_list(NULL); }

void describe(void)
{
	struct ibv_context *context = devices && *devices ? open_device(*devices) : NULL;
	char names[1][UMAD_CA_NAME_LEN];
	struct mlx5dv_context mlx5 = {0};
	struct efadv_device_attr efa;
	struct stat status;

	if (!context || stat("/dev/infiniband/uverbs0", &status))
		err(1, "no device");
	if (!rdma_create_event_channel() || umad_get_cas_names(names, 1) != 1)
		err(1, "only verbs");
	printf("%s%s%s\n", names[0], mlx5dv_query_device(context, &mlx5) ? "" : " mlx5",
	       efadv_query_device(context, &efa, sizeof efa) ? "" : " efa");
}
