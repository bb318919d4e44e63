/* Clears its environment, and then prints its last device's name, and whether it gets a PD. */
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(void)
{
	int count = 0;
	struct ibv_device **devices = clearenv() ? NULL : ibv_get_device_list(&count);

	if (!count || access(devices[count - 1]->ibdev_path, R_OK))
		return 1;
	printf("%s %s\n", devices[count - 1]->name, ibv_alloc_pd(ibv_open_device(*devices)) ? "made" : "refused");
}
