#include "blocked.h"

#include <signal.h>

static void *make_call(void *argument)
{
	struct call *call = argument;

	call->result = call->function();
	call->error = errno;
	call->returned = true;
	return NULL;
}

void start_blocked(struct call *call, int (*function)(void))
{
	*call = (struct call){.function = function};
	CHECK_OK(pthread_create(&call->thread, NULL, make_call, call));
	settle();
	CHECK(!call->returned);
}

int finish(struct call *call)
{
	WAIT_UNTIL(call->returned);
	CHECK_OK(pthread_join(call->thread, NULL));
	return call->result;
}

static void ignore(__attribute__((unused)) int signal) {}

void check_interruptible(int (*function)(void))
{
	struct call call;

	CHECK_OK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore}, NULL));
	start_blocked(&call, function);
	WAIT_UNTIL((pthread_kill(call.thread, SIGUSR1), settle(), call.returned));
	CHECK_EQ(finish(&call), -1);
	CHECK_EQ(call.error, EINTR);
}

void check_cancellable(int (*function)(void))
{
	struct call call;
	void *result;

	start_blocked(&call, function);
	CHECK_OK(pthread_cancel(call.thread));
	CHECK_OK(pthread_join(call.thread, &result));
	CHECK(result == PTHREAD_CANCELED);
}
