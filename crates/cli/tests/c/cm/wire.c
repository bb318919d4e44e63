/* What another host sees of the connection manager. */
#include <signal.h>
#include <unistd.h>

#include "ids.h"

CASE(request_comes_from_a_port_that_adapters_use, "local+wire")
{
	enum { ROCE_PORT = 4791, FIRST_SOURCE_PORT = 0xc000 };
	int host = socket(AF_INET, SOCK_DGRAM, 0);
	struct sockaddr_in source;
	uint8_t packet[512];

	CHECK_OK(bind(host, ip("127.0.0.3", ROCE_PORT), sizeof source));
	CHECK_OK(rdma_connect(routed(RDMA_PS_TCP, ip("127.0.0.3", SERVICE)), PARAM(.qp_num = 77)));
	CHECK(readable(host, PATIENCE_SECONDS * 1000));
	CHECK_THAT(recvfrom(host, packet, sizeof packet, 0, (void *)&source, &(socklen_t){sizeof source}), >, 0);
	CHECK_THAT(ntohs(source.sin_port), >=, FIRST_SOURCE_PORT);
}

static _Atomic int *bystanders;

/* A process that has an adapter open, and never uses rdma_cm. */
static void stand_by(void)
{
	struct end end = {0};

	end_open(&end, OPTIONS());
	++*bystanders;
	pause();
}

/* A starts it, so that it outlives B. */
static pid_t add_bystander(const char *host)
{
	int before = *bystanders;

	CHECK_OK(setenv("SOFTVERBS_WIRE", host, true));
	pid_t pid = spawn(stand_by);

	CHECK_OK(setenv("SOFTVERBS_WIRE", LOOPBACK, true));
	WAIT_UNTIL(*bystanders > before);
	return pid;
}

/* Each case ends its own, since one that is still dying keeps the launcher from removing the fabric. */
static void kill_bystander(pid_t pid)
{
	CHECK_OK(kill(pid, SIGKILL));
	wait_status(pid);
}

CASE(a_survivor_disconnects_for_a_killed_process, WIRED " asleep+wire+lossy")
{
	pid_t first = 0;

	bystanders = shared(sizeof *bystanders);
	/* The others watch the first, so they must find each other when that ends. */
	AT(A) first = add_bystander(HOST);
	request(RDMA_PS_TCP, HOST, HOST);
	accept_request();
	if (here(A)) {
		pid_t second = add_bystander(HOST);

		kill_bystander(first);
		NO_EVENT(client);
		peer_kill();
		CHECK_EQ(EVENT(client, DISCONNECTED).status, 0);
		kill_bystander(second);
	} else {
		pause();
	}
}

CASE(a_survivor_rejects_what_a_killed_process_had_not_answered, WIRED)
{
	bystanders = shared(sizeof *bystanders);
	request(RDMA_PS_TCP, HOST, HOST);
	AT(A) {
		pid_t bystander = add_bystander(HOST);

		peer_kill();
		/* A repetition of the request may get its own answer first. */
		int reason = EVENT(client, REJECTED).status;

		CHECK(reason == CONSUMER_REJECT || reason == NOBODY_LISTENS);
		kill_bystander(bystander);
	}
}

static void expect_rejections(const char *host)
{
	struct rdma_cm_id *id = routed(RDMA_PS_TCP, ip(host, SERVICE));

	CHECK_OK(rdma_connect(id, PARAM(.qp_num = 77)));
	CHECK_EQ(EVENT(id, REJECTED).status, NOBODY_LISTENS);
	id = routed(RDMA_PS_UDP, ip(host, SERVICE));
	CHECK_OK(rdma_connect(id, NULL));
	CHECK_THAT(EVENT(id, UNREACHABLE).status, >, 0);
}

CASE(a_host_whose_processes_never_use_rdma_cm_rejects_requests, "local+wire")
{
	bystanders = shared(sizeof *bystanders);
	pid_t first = add_bystander(HOST), second = add_bystander(HOST);

	expect_rejections(HOST);
	kill_bystander(first);
	expect_rejections(HOST);
	kill_bystander(second);
}

CASE(so_does_one_that_has_only_a_launcher, WIRED)
{
	AT(B) expect_rejections(LOOPBACK);
}

/* The case's network has only its loopback interface. */
CASE(an_address_with_no_route_fails_the_call_itself, "local+wire")
{
	client = new_id(RDMA_PS_TCP);
	CHECK_FAILS(rdma_resolve_addr(client, NULL, ip("192.0.2.77", SERVICE), TIMEOUT_MS), -1, ENETUNREACH);
	NO_EVENT(client);
	resolve(client, ip(LOOPBACK, SERVICE));
}
