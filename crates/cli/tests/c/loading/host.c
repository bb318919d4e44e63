/*
 * Opens a plugin as Python opens an extension, and calls its `report`.
 *
 *   host local|deep|deep-lazy PLUGIN
 */
#include <dlfcn.h>
#include <err.h>
#include <string.h>

int main(__attribute__((unused)) int argc, char **argv)
{
	int scope = strstr(argv[1], "deep") ? RTLD_DEEPBIND : RTLD_LOCAL;
	void *plugin = dlopen(argv[2], scope | (strstr(argv[1], "lazy") ? RTLD_LAZY : RTLD_NOW));
	void (*report)(void) = plugin ? dlsym(plugin, "report") : NULL;

	if (!report)
		errx(1, "%s", dlerror());
	report();
}
