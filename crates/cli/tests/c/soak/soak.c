/* Workers move checked data while this process stops and kills them at random instants. */
#include <signal.h>
#include <sys/wait.h>

#include "board.h"

struct board *board;
static pid_t pids[WORKERS];
static uint64_t dice = 1;
static int starting;

static void run_worker(void)
{
	work_as(starting, dice);
}

static void start(int worker)
{
	starting = worker;
	board->lives[worker] += board->lives[worker] % 2;
	pids[worker] = spawn(run_worker);
}

static void end(int worker)
{
	board->lives[worker]++;
	CHECK_OK(kill(pids[worker], SIGKILL));
	/* Anything else means that it had found a fault by itself. */
	CHECK_EQ(wait_status(pids[worker]), SIGKILL);
}

static void stop(int worker)
{
	CHECK_OK(kill(pids[worker], SIGSTOP));
	CHECK(WIFSTOPPED(wait_status(pids[worker])));
}

static bool has_moved(int client, int server, uint64_t since)
{
	CHECK_EQ(waitpid(-1, NULL, WNOHANG), 0);
	sleep_us(200);
	return board->rounds[client][server] > since;
}

static void await_traffic(int client, int server)
{
	uint64_t before = board->rounds[client][server];

	WAIT_UNTIL(has_moved(client, server, before));
}

static void soak(int kills)
{
	board = shared(sizeof *board);
	for (int worker = 0; worker < WORKERS; worker++)
		start(worker);
	for (int round = 0; round < kills; round++) {
		int victim = SURVIVORS + round % (WORKERS - SURVIVORS), survivor = draw_below(&dice, SURVIVORS);
		int manner = draw_below(&dice, 4);

		/* Some die while they start up, and most in full flow. */
		if (draw_below(&dice, 8))
			await_traffic(victim, survivor);
		/* With its server stopped, the victim does the work itself, under the server's locks. */
		if (manner & 1)
			stop(survivor);
		sleep_us(draw_below(&dice, 4000));
		if (manner & 2) {
			stop(victim);
			sleep_us(draw_below(&dice, 4000));
		}
		end(victim);
		CHECK_OK(kill(pids[survivor], SIGCONT));
		start(victim);
	}
	for (int client = 0; client < WORKERS; client++)
		for (int server = 0; server < WORKERS; server++)
			if (client != server)
				await_traffic(client, server);
	for (int victim = SURVIVORS; victim < WORKERS; victim++)
		end(victim);
	board->ending = true;
	for (int survivor = 0; survivor < SURVIVORS; survivor++)
		CHECK_OK(wait_status(pids[survivor]));
}

CASE(forty_kills, "local local+seccomp+undumpable" NATIVE) { soak(40); }
CASE(a_thousand_kills, "local+full" NATIVE) { soak(1000); }
