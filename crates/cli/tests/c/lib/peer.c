#include "peer.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { ARENA_SIZE = 4 * MIB, CACHE_LINE = 64 };

enum peer peer;
void (*peer_poll)(void);

static uint8_t *arena;
static size_t arena_used;
static enum side self;
static pid_t child;
static int control;
/* The steps that A has finished and B has not yet heard of, for B to spin on. */
static atomic_int *unheard;

enum peer peer_named(const char *name)
{
	static const char *const names[] = {
		[PEER_LOCAL] = "local",     [PEER_ASLEEP] = "asleep",   [PEER_SPINNING] = "spinning",
		[PEER_POLLING] = "polling", [PEER_STOPPED] = "stopped",
	};

	for (size_t i = 0; i < COUNT(names); i++)
		if (!strcmp(name, names[i]))
			return i;
	fail(HERE, "no peer is called %s", name);
}

void *shared(size_t size)
{
	size_t start = arena_used;

	if (!arena)
		arena = mmap(NULL, ARENA_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	CHECK(arena != MAP_FAILED);
	arena_used += (size + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
	CHECK_THAT(arena_used, <=, ARENA_SIZE);
	return arena + start;
}

static pid_t fork_dependent(void)
{
	pid_t parent = getpid(), pid = fork();

	CHECK_THAT(pid, >=, 0);
	if (!pid) {
		CHECK_OK(prctl(PR_SET_PDEATHSIG, SIGKILL));
		CHECK_EQ(getppid(), parent);
	}
	return pid;
}

pid_t spawn(void (*body)(void))
{
	pid_t pid = fork_dependent();

	if (pid)
		return pid;
	peer = PEER_LOCAL;
	body();
	exit(0);
}

int wait_status(pid_t pid)
{
	int status;

	CHECK_EQ(waitpid(pid, &status, WUNTRACED), pid);
	return status;
}

void peer_start(enum peer wanted)
{
	int sockets[2];

	peer = wanted;
	if (peer == PEER_LOCAL)
		return;
	unheard = shared(sizeof *unheard);
	CHECK_OK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets));
	child = fork_dependent();
	self = child ? A : B;
	if (self == B && getenv("SOFTVERBS_WIRE"))
		CHECK_OK(setenv("SOFTVERBS_WIRE", "127.0.0.2", true));
	control = sockets[self];
	CHECK_OK(close(sockets[!self]));
}

void peer_finish(void)
{
	if (peer == PEER_LOCAL)
		return;
	meet();
	if (self == B)
		exit(0);
	if (child)
		CHECK_OK(wait_status(child));
	CHECK_OK(close(control));
	peer = PEER_LOCAL;
}

void peer_stop(void)
{
	CHECK(child > 0);
	CHECK_OK(kill(child, SIGSTOP));
	CHECK(WIFSTOPPED(wait_status(child)));
}

void peer_resume(void)
{
	CHECK(child > 0);
	CHECK_OK(kill(child, SIGCONT));
}

void peer_kill(void)
{
	CHECK(child > 0);
	CHECK_OK(kill(child, SIGKILL));
	CHECK_EQ(WTERMSIG(wait_status(child)), SIGKILL);
	child = 0;
}

bool here(enum side side)
{
	return peer == PEER_LOCAL || side == self;
}

static bool accompanied(void)
{
	return peer != PEER_LOCAL && (self == B || child);
}

static void await_other(void)
{
	char token;

	while (self == B && (peer == PEER_SPINNING || peer == PEER_POLLING) && !*unheard)
		if (peer == PEER_POLLING && peer_poll)
			peer_poll();
	if (read(control, &token, 1) != 1)
		fail(HERE, "the other process ended");
	if (self == B)
		--*unheard;
}

static void release_other(void)
{
	if (self == A)
		++*unheard;
	if (send(control, "", 1, MSG_NOSIGNAL) != 1)
		fail(HERE, "the other process ended");
}

void meet(void)
{
	if (!accompanied())
		return;
	release_other();
	await_other();
}

static bool stops_peer(enum side side)
{
	return side == A && peer == PEER_STOPPED && child;
}

bool step_begin(enum side side, const char *where)
{
	current_step = where;
	if (!here(side)) {
		if (accompanied())
			await_other();
		return false;
	}
	if (stops_peer(side)) {
		/* A process that is stopped inside the library may stall its peers: let it get out. */
		sleep_us(2000);
		peer_stop();
	}
	return true;
}

bool step_end(enum side side)
{
	if (stops_peer(side))
		peer_resume();
	if (accompanied())
		release_other();
	return false;
}
