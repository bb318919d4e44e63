/* Opens the first device, queries it and closes it, often enough to meet the library's thread. */
#include <infiniband/verbs.h>

int main(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_port_attr port;

	for (int round = 0; round < 100; round++) {
		struct ibv_context *context = ibv_open_device(devices[0]);

		if (!context || ibv_query_port(context, 1, &port) || ibv_close_device(context))
			return 1;
	}
	ibv_free_device_list(devices);
	return 0;
}
