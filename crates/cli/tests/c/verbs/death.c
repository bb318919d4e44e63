/* A peer that is killed, or stopped where nothing can reach it. */
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>

#include "work.h"

enum { SIZE = 256 * KIB, IN_FLIGHT = 8, ROUNDS = 9, RECEIVED = 1 };

static const enum ibv_wr_opcode opcodes[] = {SEND, WRITE, WRITE_IMM, READ, FETCH_ADD};

CASE(every_operation_to_a_killed_peer_fails, ALONE " " CONFINED("local"))
{
	for (size_t i = 0; i < COUNT(opcodes); i++) {
		peer_start(PEER_ASLEEP);
		CONNECT(.impatient = true);
		check_traffic();
		AT(B) RECEIVE(b, 1, 0, 8);
		AT(A) {
			peer_kill();
			POST(a, opcodes[i], 8, .id = 1);
			POST(a, WRITE, 8, .id = 2);
			EXPECT(a, 1, RETRY_EXC_ERR);
			EXPECT(a, 2, WR_FLUSH_ERR);
			end_close(a);
		}
		peer_finish();
	}
}

CASE(sleeping_sender_hears_of_the_death, APART)
{
	CONNECT(.impatient = true, .channel = true);
	AT(A) {
		CHECK_OK(ibv_req_notify_cq(a->cq, 0));
		POST(a, SEND, 8);
		EXPECT_NOTHING(a);
		peer_kill();
		CHECK(readable(a->channel->fd, PATIENCE_SECONDS * 1000));
		EXPECT(a, 0, RETRY_EXC_ERR);
	}
}

CASE(peer_that_exits_without_closing, APART)
{
	CONNECT(.impatient = true);
	check_traffic();
	peer_finish();
	PERFORM(a, RETRY_EXC_ERR, WRITE, 8);
}

static _Atomic bool doomed, killed;

static void post_any(const struct end *end, uint64_t *seed)
{
	enum ibv_wr_opcode opcode = opcodes[draw_below(seed, COUNT(opcodes))];

	POST(end, opcode, opcode == FETCH_ADD ? 8 : SIZE >> draw_below(seed, 16));
}

/* Serves receives, and keeps requests in flight if `active` or once B is dead. Returns the first error. */
static enum ibv_wc_status churn(const struct end *end, bool active, uint64_t seed)
{
	struct ibv_wc wc;

	for (int i = 0; i < IN_FLIGHT; i++)
		RECEIVE(end, RECEIVED, 0, SIZE);
	for (int in_flight = 0;;) {
		int polled;

		for (; (active || killed) && in_flight < IN_FLIGHT; in_flight++)
			post_any(end, &seed);
		WAIT_UNTIL((polled = ibv_poll_cq(end->cq, 1, &wc)) || (killed && !in_flight));
		if (!polled)
			continue;
		if (wc.status != IBV_WC_SUCCESS)
			return wc.status;
		if (wc.wr_id == RECEIVED)
			RECEIVE(end, RECEIVED, 0, SIZE);
		else
			in_flight--;
	}
}

static void *kill_later(void *microseconds)
{
	sleep_us((uintptr_t)microseconds);
	doomed = true;
	peer_kill();
	killed = true;
	return NULL;
}

static void kill_in_mid_stream(bool survivor_active, bool victim_active)
{
	uint64_t seed = 2 * survivor_active + victim_active;

	for (int round = 0; round < ROUNDS; round++) {
		uintptr_t delay = draw_below(&seed, 20000);
		pthread_t killer;

		doomed = killed = false;
		peer_start(PEER_ASLEEP);
		CONNECT(.size = SIZE, .impatient = true);
		if (here(B))
			fail(HERE, "the victim got \"%s\"", ibv_wc_status_str(churn(b, victim_active, ~seed)));
		CHECK_OK(pthread_create(&killer, NULL, kill_later, (void *)delay));
		CHECK_EQ(churn(a, survivor_active, seed), IBV_WC_RETRY_EXC_ERR);
		CHECK(doomed);
		CHECK_OK(pthread_join(killer, NULL));
		end_close(a);
		peer_finish();
	}
	peer_start(PEER_ASLEEP);
	CONNECT();
	check_traffic();
	pair_close();
}

#define KILLED ALONE " local+shared_fabric " CONFINED("local")

CASE(target_killed_in_mid_stream, KILLED) { kill_in_mid_stream(true, false); }
CASE(initiator_killed_in_mid_stream, KILLED) { kill_in_mid_stream(false, true); }
CASE(peer_killed_while_both_stream, KILLED) { kill_in_mid_stream(true, true); }

static void set_up_for_ever(void)
{
	struct end end = {.other = &end};

	for (;;) {
		end_open(&end, OPTIONS(.channel = true, .srq = true));
		end_raise(&end, IBV_QPS_RTS);
		PERFORM(&end, SUCCESS, WRITE, 8);
		end_close(&end);
	}
}

CASE(fabric_outlives_processes_killed_during_set_up, ALONE " local+shared_fabric")
{
	uint64_t seed = 1;

	for (int round = 0; round < 100; round++) {
		pid_t victims[] = {spawn(set_up_for_ever), spawn(set_up_for_ever)};

		for (size_t i = 0; i < COUNT(victims); i++) {
			sleep_us(draw_below(&seed, 3000));
			CHECK_OK(kill(victims[i], SIGKILL));
			CHECK_EQ(WTERMSIG(wait_status(victims[i])), SIGKILL);
		}
	}
	peer_start(PEER_ASLEEP);
	CONNECT();
	check_traffic();
	pair_close();
}

CASE(stopped_peer_that_cannot_be_reached_times_out, "stopped+undumpable stopped+seccomp+undumpable")
{
	for (size_t i = 0; i < COUNT(opcodes); i++) {
		CONNECT(.impatient = true);
		AT(B) RECEIVE(b, 1, 0, 8);
		/* B stays stopped for the whole step, so a call that waited for it would never return. */
		AT(A) {
			PERFORM(a, RETRY_EXC_ERR, opcodes[i], 8);
			end_close(a);
		}
		AT(B) end_close(b);
	}
	peer = PEER_ASLEEP;
	CONNECT();
	check_traffic();
}
