/* Opens the first device, queries it and closes it. */
#include <infiniband/verbs.h>

int main(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = ibv_open_device(devices[0]);
	struct ibv_port_attr port;

	ibv_free_device_list(devices);
	return !context || ibv_query_port(context, 1, &port) || ibv_close_device(context);
}
