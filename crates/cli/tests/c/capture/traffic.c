/* Traffic for a capture to show. capture.rs runs these, and says what it expects. */
#include <stdlib.h>

#include "work.h"

CASE(every_operation, APART)
{
	static const enum ibv_qp_type types[] = {IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD};

	for (size_t i = 0; i < COUNT(types); i++) {
		CONNECT(.type = types[i], .size = MIB);
		transfer(SEND, 0);
		transfer(SEND_IMM, 601);
		if (types[i] == IBV_QPT_UD)
			continue;
		transfer(SEND, 100 * KIB + 1);
		transfer(WRITE, 100 * KIB + 1);
		transfer(WRITE_IMM, 5);
	}
	CONNECT(.size = MIB, .global = true, .finite_rnr = true);
	transfer(READ, 100 * KIB + 1);
	transfer(READ, 5);
	AT(A) {
		PERFORM(a, SUCCESS, FETCH_ADD, 8, .compare_add = 1);
		PERFORM(a, SUCCESS, COMPARE_SWAP, 8, .compare_add = 2, .swap = 3);
		PERFORM(a, RNR_RETRY_EXC_ERR, SEND, 64);
	}
	CONNECT();
	AT(A) PERFORM(a, REM_ACCESS_ERR, WRITE, 64, .remote_offset = MIB);
}

CASE(a_write_after_a_new_lid, "local+two_devices")
{
	pair_open(OPTIONS(.type = IBV_QPT_UC), OPTIONS(.type = IBV_QPT_UC, .device = 1));
	pair_connect();
	PERFORM(a, SUCCESS, WRITE, 64);
	CHECK_OK(system("ibportstate -C soft0 -D 0 1 lid 200 >/dev/null"));
	EXPECT_EVENT(a, LID_CHANGE);
	PERFORM(a, SUCCESS, WRITE, 64);
}
