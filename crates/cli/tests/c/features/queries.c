/* The port's speed and enhanced connection establishment. */
#include "newer.h"

CASE(port_speed_matches_its_lanes, ALONE)
{
	uint64_t speed;

	OPEN();
	CHECK(a->port.active_width == 2 && a->port.active_speed == 32);
	CHECK_OK(query_port_speed(a->context, PORT, &speed));
	CHECK_EQ(speed, 4 * 250);
	CHECK_EQ(query_port_speed(a->context, PORT + 1, &speed), EINVAL);
}

CASE(ends_agree_on_their_options, "asleep")
{
	struct ibv_ece *offer = shared(sizeof *offer);

	OPEN();
	AT(A) {
		CHECK_OK(ibv_query_ece(a->qp, offer));
		CHECK_EQ(offer->vendor_id, a->limits.vendor_id);
		offer->options = ~0;
	}
	AT(B) {
		CHECK_OK(ibv_set_ece(b->qp, offer));
		CHECK_EQ(offer->options, 0);
		offer->vendor_id++;
		CHECK_EQ(ibv_set_ece(b->qp, offer), EINVAL);
	}
	pair_connect();
	check_traffic();
}
