/* Waits that would not end by themselves. Each takes seconds to be told, so they share cases. */
#include <pthread.h>

#include "said.h"

static void *destroy_cq(void *cq)
{
	CHECK_OK(ibv_destroy_cq(cq));
	return NULL;
}

static void *destroy_qp(void *qp)
{
	CHECK_OK(ibv_destroy_qp(qp));
	return NULL;
}

static void *get_cq_event(void *channel)
{
	struct ibv_cq *cq;
	void *context;

	CHECK_OK(ibv_get_cq_event(channel, &cq, &context));
	return NULL;
}

static pthread_t start(void *(*body)(void *), void *argument)
{
	pthread_t thread;

	CHECK_OK(pthread_create(&thread, NULL, body, argument));
	return thread;
}

CASE(events, ALONE)
{
	struct ibv_async_event event;

	HEAR(.channel = true);
	CHECK_OK(ibv_req_notify_cq(a->cq, 0));
	RECEIVE(b, 1, 0, 8);
	b->window.rkey = 0;
	PERFORM(a, REM_ACCESS_ERR, WRITE, 8);
	get_cq_event(a->channel);
	end_destroy_qp(a);
	pthread_t cq_destroyer = start(destroy_cq, a->cq);

	CHECK_OK(ibv_get_async_event(b->context, &event));
	pthread_t qp_destroyer = start(destroy_qp, b->qp);

	SAID("*ibv_destroy_cq has waited for 3s: *not acknowledged (1 of them); call ibv_ack_cq_events*");
	SAID("*ibv_destroy_qp has waited for 3s: *call ibv_ack_async_event*");
	ibv_ack_cq_events(a->cq, 1);
	ibv_ack_async_event(&event);
	CHECK_OK(pthread_join(cq_destroyer, NULL));
	CHECK_OK(pthread_join(qp_destroyer, NULL));
}

CASE(an_empty_receive_queue_and_an_unarmed_cq, ALONE)
{
	HEAR(.channel = true);
	POST(a, WRITE, 8, .id = 1);
	POST(a, SEND, 8, .id = 2);
	POST(a, SEND, 8, .id = 3);
	pthread_t waiter = start(get_cq_event, a->channel);

	SAID("*IBV_WR_SEND (wr_id 2) on " QPN " is retrying for ever (rnr_retry 7): " QPN " of * has no receive posted*",
	     a->qpn, b->qpn);
	SAID("*ibv_get_cq_event waits for an event that cannot come: *call ibv_req_notify_cq*");
	CHECK_OK(ibv_req_notify_cq(a->cq, 0));
	RECEIVE(b, 1, 0, 8);
	CHECK_OK(pthread_join(waiter, NULL));
	SAID_LINES(2);
}

CASE(a_long_timeout_is_told_at_once, ALONE)
{
	listen_in();
	OPEN();
	end_raise(a, IBV_QPS_RTS);
	POST(a, WRITE, 8);
	SAID("*gets no answer, and is retried every 4.3s (timeout 20): * is in the RESET state;*");
}

CASE(an_endless_timeout, ALONE)
{
	listen_in();
	OPEN();
	end_raise(a, IBV_QPS_RTR);
	struct transition move = end_transition(a, IBV_QPS_RTS);

	move.attr.timeout = 0;
	CHECK_OK(ibv_modify_qp(a->qp, &move.attr, move.mask));
	POST(a, WRITE, 8);
	SAID("*gets no answer, and waits for ever (timeout 0): * is in the RESET state;*");
}

CASE(a_stopped_peer_that_is_out_of_reach, "asleep+seccomp+undumpable")
{
	pid_t target = pid_of(B);

	HEAR();
	AT(A) {
		peer_stop();
		POST(a, WRITE, 8, .id = 1);
		SAID("*has waited for *: the peer, *\\[%d\\], is stopped*", target);
		peer_resume();
		EXPECT(a, 1, SUCCESS);
	}
}
