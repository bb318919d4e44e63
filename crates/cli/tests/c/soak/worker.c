/* A worker of the soak: it connects, moves checked data, registers, and forks, all at random. */
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "board.h"
#include "footprint.h"

enum { LONGEST = 300 * KIB, OUT = 0, IN = LONGEST, COUNTER = 2 * LONGEST, SIZE = COUNTER + 8 };

struct connection {
	struct end end, other;
	uint64_t serial;
	/* The rest is the client's alone. */
	bool connected, busy, calls_again;
	uint32_t life, seed;
	struct work work;
	uint64_t additions;
	double deadline;
};

static struct connection clients[WORKERS], servers[WORKERS];
static uint64_t dice;
static int self;

static void publish(struct half *half, const struct connection *connection)
{
	half->serial = 0;
	half->qpn = connection->end.qpn;
	half->address = connection->end.window.address;
	half->rkey = connection->end.window.rkey;
	half->serial = connection->serial;
}

static bool read_half(const struct half *half, struct connection *connection)
{
	/* Without this first look, the fields could be those from before the serial was published. */
	if (half->serial != connection->serial)
		return false;
	connection->other.qpn = half->qpn;
	connection->other.window = (struct window){half->address, half->rkey};
	return half->serial == connection->serial;
}

static void hang_up(struct connection *connection)
{
	if (connection->end.context)
		end_close(&connection->end);
	*connection = (struct connection){0};
}

static void open_anew(struct connection *connection, uint64_t serial)
{
	hang_up(connection);
	connection->end.other = &connection->other;
	end_open(&connection->end, OPTIONS(.size = SIZE, .depth = 4, .srq = serial % 3 == 0));
	connection->other = connection->end;
	connection->serial = serial;
	memset(connection->end.buffer + COUNTER, 0, 8);
}

static void serve(int client)
{
	struct connection *server = &servers[client];
	struct half *call = &board->calls[client][self];
	uint64_t serial = call->serial;
	struct ibv_wc wc;

	if (serial && serial != server->serial) {
		open_anew(server, serial);
		if (!read_half(call, server))
			return;
		end_raise(&server->end, IBV_QPS_RTS);
		RECEIVE(&server->end, 0, IN, LONGEST);
		publish(&board->answers[client][self], server);
	}
	if (server->serial && ibv_poll_cq(server->end.cq, 1, &wc)) {
		CHECK_EQ(wc.status, IBV_WC_SUCCESS);
		CHECK_PATTERN(server->end.buffer + IN, wc.byte_len, wc.imm_data);
		RECEIVE(&server->end, 0, IN, LONGEST);
	}
}

static void begin(struct connection *client)
{
	size_t length = 1 + draw_below(&dice, draw_below(&dice, 2) ? 100 : LONGEST);
	struct end *end = &client->end;
	struct request request;

	client->seed = draw_below(&dice, 1000);
	fill(end->buffer + OUT, length, client->seed);
	switch (draw_below(&dice, 3)) {
	case 0:
		client->work = WORK(SEND_IMM, length);
		break;
	case 1:
		client->work = WORK(FETCH_ADD, 8, .offset = COUNTER, .remote_offset = COUNTER, .compare_add = 1);
		break;
	default:
		POST(end, WRITE, length, .unsignalled = true);
		client->work = WORK(READ, length, .mr = MUST(ibv_reg_mr(end->pd, end->buffer + IN, length, FULL_ACCESS)));
	}
	prepare(&request, end, client->work);
	request.wr.imm_data = client->seed;
	CHECK_OK(submit(end, &request));
	client->busy = true;
}

static void check_result(struct connection *client)
{
	if (client->work.opcode == READ)
		CHECK_PATTERN(client->end.buffer + IN, client->work.length, client->seed);
	if (client->work.opcode == FETCH_ADD)
		CHECK_EQ(*(uint64_t *)(client->end.buffer + COUNTER), client->additions++);
}

/* A request to a worker that is killed is waited for too: it must end, one way or the other. */
static void take_completion(struct connection *client, int server)
{
	struct ibv_wc wc;

	if (!ibv_poll_cq(client->end.cq, 1, &wc))
		return;
	if (wc.status == IBV_WC_SUCCESS) {
		check_result(client);
		board->rounds[self][server]++;
	} else {
		CHECK_EQ(wc.status, IBV_WC_RETRY_EXC_ERR);
		CHECK_THAT(board->lives[server], !=, client->life);
	}
	if (client->work.mr)
		CHECK_OK(ibv_dereg_mr(client->work.mr));
	client->busy = false;
	client->calls_again = wc.status != IBV_WC_SUCCESS || !draw_below(&dice, 200);
	client->deadline = now() + PATIENCE_SECONDS;
}

static void use(int server)
{
	struct connection *client = &clients[server];
	uint32_t life = board->lives[server];

	if (client->busy) {
		take_completion(client, server);
	} else if (!client->serial || client->calls_again || (!client->connected && life != client->life)) {
		open_anew(client, ++board->serial);
		client->life = life - life % 2;
		client->deadline = now() + PATIENCE_SECONDS;
		publish(&board->calls[self][server], client);
	} else if (client->connected && !board->ending) {
		begin(client);
	} else if (!client->connected && read_half(&board->answers[self][server], client)) {
		struct transition ready = end_transition(&client->end, IBV_QPS_RTS);

		/* Quick to give up on a dead server. A live one gets seconds all the same. */
		ready.attr.retry_cnt = 0;
		ready.attr.timeout = 10;
		end_raise(&client->end, IBV_QPS_RTR);
		CHECK_OK(ibv_modify_qp(client->end.qp, &ready.attr, ready.mask));
		client->connected = true;
	}
	CHECK(now() < client->deadline);
}

static void open_and_leave(void)
{
	MUST(ibv_alloc_pd(open_device(0)));
}

static bool turn(void)
{
	bool busy = false;

	for (int other = 0; other < WORKERS; other++) {
		if (other == self)
			continue;
		serve(other);
		if (!board->ending || clients[other].busy)
			use(other);
		busy |= clients[other].busy;
	}
	if (!draw_below(&dice, 5000))
		CHECK_OK(wait_status(spawn(open_and_leave)));
	sched_yield();
	return busy;
}

void work_as(int worker, uint64_t seed)
{
	size_t descriptors_before = descriptors();

	self = worker;
	dice = seed;
	while (turn() || !board->ending)
		;
	board->finished++;
	while (board->finished < SURVIVORS)
		turn();
	for (int other = 0; other < WORKERS; other++) {
		hang_up(&clients[other]);
		hang_up(&servers[other]);
	}
	CHECK_DESCRIPTORS(descriptors_before);
	WAIT_UNTIL(threads() == 1);
	CHECK_EQ(shared_mappings(), 0);
}
