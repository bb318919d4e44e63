/* Preloaded, because every exec makes a process dumpable again. */
#include <stdlib.h>
#include <sys/prctl.h>

__attribute__((constructor)) static void become_undumpable(void)
{
	if (prctl(PR_SET_DUMPABLE, 0))
		abort();
}
