/* Prints the first device's name, through whichever libibverbs the loader chose. */
#include <infiniband/verbs.h>
#include <stdio.h>

int main(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	return !devices || !*devices || puts(ibv_get_device_name(*devices)) < 0;
}
