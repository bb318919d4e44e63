/*
 * Prints the first device's name, and checks that UCX would find its node.
 *
 *   finder LIBRARY [VERSION]
 *
 * It opens the library and looks the functions up, by version if there is one, as NCCL does.
 */
#include <dlfcn.h>
#include <err.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <sys/stat.h>

static void *library;

static void *look_up(const char *name, const char *version)
{
	void *function = version ? dlvsym(library, name, version) : dlsym(library, name);

	if (!function)
		errx(1, "%s", dlerror());
	return function;
}

int main(__attribute__((unused)) int argc, char **argv)
{
	struct stat status;

	if (!(library = dlopen(argv[1], RTLD_NOW)))
		errx(1, "%s", dlerror());

	__typeof__(ibv_get_device_list) *get_list = look_up("ibv_get_device_list", argv[2]);
	__typeof__(ibv_free_device_list) *free_list = look_up("ibv_free_device_list", argv[2]);
	__typeof__(ibv_open_device) *open_device = look_up("ibv_open_device", argv[2]);
	__typeof__(ibv_close_device) *close_device = look_up("ibv_close_device", argv[2]);
	struct ibv_device **devices = get_list(NULL);
	struct ibv_context *context = devices && *devices ? open_device(*devices) : NULL;

	if (!context || close_device(context) || stat("/dev/infiniband/uverbs0", &status))
		err(1, "no device");
	puts(devices[0]->name);
	free_list(devices);
	return dlclose(library);
}
