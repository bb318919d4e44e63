/* Sockets whose adapter fails. */
#include "said.h"
#include "sockets.h"

CASE(a_failed_adapter_ends_what_is_on_it, ALONE)
{
	enum { SERVICE = 7471 };
	int listener = listening_socket("127.0.0.1", SERVICE), fd = connected_socket("127.0.0.1", SERVICE);
	char byte;

	CHECK_THAT(raccept(listener, NULL, NULL), >=, 0);
	CHECK_OK(softverbs("fault add device-fatal").status);
	CHECK_FAILS(raccept(listener, NULL, NULL), -1, ENODEV);
	CHECK_FAILS(rrecv(fd, &byte, 1, 0), -1, ECONNRESET);
	CHECK_OK(softverbs("fault clear").status);
	connect_ends(NULL);
	send_pattern(end_a, 100, 1);
	expect_pattern(end_b, 100, 1);
}
