/* Opens libibverbs by itself, as NCCL does, and prints what it finds there. */
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <string.h>

static void look_up(const char *title, void *handle, const char *name)
{
	const char *found = dlsym(handle, name) ? "found" : "missing";

	printf("%s, %s: %s, %s\n", title, name, found, dlerror() ? "with a message" : "with none");
}

int main(void)
{
	look_up("before dlopen", RTLD_DEFAULT, "ibv_open_device");
	void *verbs = dlopen("libibverbs.so.1", RTLD_NOW), *mlx5 = dlopen("libmlx5.so.1", RTLD_NOW);

	look_up("its handle", verbs, "ibv_open_device");
	look_up("its handle", verbs, "ibv_reg_mr_ex");
	look_up("everywhere", RTLD_DEFAULT, "ibv_reg_mr_ex");
	look_up("after the program", RTLD_NEXT, "puts");
	printf("an old version: %s\n", dlvsym(verbs, "ibv_alloc_pd", "IBVERBS_1.0") ? "found" : "missing");

	struct ibv_device **(*list)(int *) = dlvsym(verbs, "ibv_get_device_list", "IBVERBS_1.1");
	struct ibv_context *(*open_device)(struct ibv_device *) = dlvsym(verbs, "ibv_open_device", "IBVERBS_1.1");
	struct ibv_pd *(*alloc_pd)(struct ibv_context *) = dlsym(verbs, "ibv_alloc_pd");
	int (*dealloc_pd)(struct ibv_pd *) = dlsym(verbs, "ibv_dealloc_pd");
	int (*init_obj)(void *, uint64_t) = dlsym(mlx5, "mlx5dv_init_obj");
	struct ibv_context *context = open_device(*list(NULL));

	for (int turn = 1; turn <= 2; turn++) {
		errno = EILSEQ;
		struct ibv_pd *pd = alloc_pd(context);

		printf("PD %d: %s, %s\n", turn, pd ? "made" : "refused", strerror(errno));
		if (pd) {
			int result = dealloc_pd(pd);

			printf("freed: %d, %s\n", result, strerror(errno));
		}
	}
	enum { QP = 1, PD = 64 };
	printf("a PD's number: %d\n", init_obj(context, PD));
	fflush(stdout);
	printf("direct queues: %d %d\n", init_obj(context, QP), init_obj(context, QP));
	return 0;
}
