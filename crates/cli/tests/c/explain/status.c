/* softverbs status. */
#include <string.h>
#include <sys/prctl.h>

#include "said.h"

static char *status(const char *arguments)
{
	struct output output = softverbs(arguments);

	if (output.status)
		fail(HERE, "exit status %d: %s", output.status, output.text);
	return output.text;
}

/* As one line without white space. */
static char *json_status(void)
{
	char *text = status("status --json"), *to = text;

	for (char *from = text; *from; from++)
		if (*from != ' ' && *from != '\n')
			*to++ = *from;
	*to = '\0';
	return text;
}

CASE(an_empty_fabric, "local+two_devices")
{
	char *text = status("status --fabric nobody");

	SHOWS(text, "fabric nobody: 0 processes");
	SHOWS(text, "  soft1 *infiniband *2 *fe80::* 127.86.0.2");
	SHOWS(json_status(), "{*\"address\":\"127.86.0.1\"*\"processes\":\\[\\]*}");
	CHECK_EQ(softverbs("status --fabric ../x").status, 2);
}

CASE(a_hung_pair, "asleep spinning asleep+seccomp+undumpable")
{
	pid_t sender = pid_of(A), target = pid_of(B);

	HEAR(.depth = 8);
	AT(A) {
		char *text;

		CHECK_EQ(ibv_dealloc_pd(a->pd), EBUSY);
		RECEIVE(a, 1, 0, 8);
		PERFORM(a, SUCCESS, WRITE, 8);
		POST(a, WRITE, 8);
		POST(a, SEND, 8, .id = 5);
		WAIT_UNTIL(strstr(text = status("status"), "has no receive posted"));
		SHOWS(text, "fabric *: 2 processes");
		SHOWS(text, "explain\\[%d\\]: running", sender);
		SHOWS(text, "  0x%06x *RC *RTS *soft0 *0x%06x in %d *2/8 *1/8 *2 *0", a->qpn, b->qpn, target);
		SHOWS(text, "  0 *1/%d *-", a->cq->cqe);
		SHOWS(text, "  0x%06x *MR *%p *65536 *LOCAL_WRITE REMOTE_WRITE*", a->mr->rkey, a->buffer);
		SHOWS(text, "  counters: refused_calls 1, rnr_retries *");
		SHOWS(text, "  now: IBV_WR_SEND (wr_id 5) *is waiting: *no receive posted*");
		SHOWS(text, "  * s ago: ibv_dealloc_pd failed with EBUSY*");
		SHOWS(json_status(), "*\"peer_pid\":%d,\"peer_qpn\":%u,\"qpn\":%u,*\"state\":\"RTS\"*", target, b->qpn,
		      a->qpn);
	}
}

CASE(a_stopped_process, "stopped")
{
	pid_t target = pid_of(B);

	HEAR(.depth = 8);
	AT(B) {
		RECEIVE(b, 1, 0, 8);
		CHECK_EQ(ibv_destroy_cq(b->cq), EBUSY);
	}
	AT(A) {
		char *text = status("status");

		SHOWS(text, "explain\\[%d\\]: stopped*", target);
		SHOWS(text, "  0x%06x *RC *RTS *0x%06x in *1/8*", b->qpn, a->qpn);
		SHOWS(text, "  0x%06x *MR *%#lx *", b->window.rkey, b->window.address);
		SHOWS(text, "  * s ago: ibv_destroy_cq failed with EBUSY*");
	}
	transfer(READ, KIB);
}

CASE(a_stopped_process_that_cannot_be_read, "stopped+undumpable")
{
	pid_t target = pid_of(B);

	CONNECT();
	AT(A) SHOWS(status("status"), "explain\\[%d\\]: stopped; its memory cannot be read from here", target);
}

CASE(a_peer_that_has_exited, "asleep")
{
	pid_t target = pid_of(B);

	CONNECT();
	AT(A) {
		char *text;

		peer_kill();
		WAIT_UNTIL(strstr(text = status("status"), "now:"));
		SHOWS(text, "  now: " QPN " will receive nothing more: the peer, *\\[%d\\], has exited*", a->qpn, target);
	}
}

CASE(names_stay_text, ALONE)
{
	CHECK_OK(prctl(PR_SET_NAME, "a\033[2J\n\"\\\xff"));
	HEAR();
	CHECK_EQ(ibv_dealloc_pd(a->pd), EBUSY);
	SAID("softverbs: a\\\\u{1b}\\[2J\\\\n*ibv_dealloc_pd*");
	char *text = status("status");

	CHECK(!strchr(text, '\033'));
	SHOWS(text, "a\\\\u{1b}\\[2J\\\\n*: running");
	CHECK(strstr(json_status(), "\"name\":\"a\\u001b[2J\\n\\\"\\\\\xef\xbf\xbd\""));
}

CASE(regions_whose_keys_are_random, "asleep+wire")
{
	CONNECT();
	AT(A) SHOWS(status("status"), "  0x%06x *MR *%p *65536 *", a->mr->rkey, a->buffer);
}
