/* ThreadSanitizer dies if a thread is cancelled inside a call that it has been told to ignore. */
#include "blocked.h"
#include "work.h"

static int wait_for_event(void)
{
	struct ibv_cq *cq;
	void *context;

	return ibv_get_cq_event(a->channel, &cq, &context);
}

CASE(a_waiting_thread_can_be_cancelled, ALONE NATIVE)
{
	CONNECT(.channel = true);
	check_cancellable(wait_for_event);
	pair_close();
}
