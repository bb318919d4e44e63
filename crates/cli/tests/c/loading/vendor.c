/* Opens a vendor library by the name in argv[1], and prints the folder that it was found in. */
#include <dlfcn.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv)
{
	void *library = argc > 1 ? dlopen(argv[1], RTLD_NOW) : NULL;
	Dl_info found;

	if (!library || !dlsym(library, "ibv_get_device_list") ||
	    !dladdr(dlvsym(library, "mlx5dv_init_obj", "MLX5_1.2"), &found))
		return 1;
	puts(basename(dirname(strdup(found.dli_fname))));
	return 0;
}
