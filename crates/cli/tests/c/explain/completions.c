/* Error completions. */
#include <sys/mman.h>

#include "said.h"

#define EACH_EXECUTOR "local asleep stopped"

CASE(the_fence_of_ucx_and_its_cure, ALONE)
{
	HEAR();
	b->window = (struct window){.rkey = 0xff};
	PERFORM(a, REM_ACCESS_ERR, READ, 8);
	SAID("*IBV_WC_REM_ACCESS_ERR*set UCX_FENCE_MODE=weak*");
}

CASE(a_range_beside_the_registered_one, EACH_EXECUTOR " polling asleep+seccomp+undumpable")
{
	pid_t target = pid_of(B), requester = pid_of(A);

	HEAR(.size = 4 * KIB);
	AT(A) {
		unsigned long start = b->window.address;

		PERFORM(a, REM_ACCESS_ERR, WRITE, 100, .id = 7, .remote_offset = 4000);
		SAID("softverbs: explain\\[%d\\]: IBV_WR_RDMA_WRITE (wr_id 7) on " QPN
		     " failed with IBV_WC_REM_ACCESS_ERR: %#lx..%#lx (100 bytes) is outside the MR with rkey %#x"
		     " in explain\\[%d\\], which covers %#lx..%#lx (4096 bytes); it ends 4 bytes too far*",
		     requester, a->qpn, start + 4000, start + 4100, b->window.rkey, target, start, start + 4096);
	}
	AT(B) {
		EXPECT_EVENT(b, QP_ACCESS_ERR);
		if (peer != PEER_LOCAL)
			SAID("softverbs: explain\\[%d\\]: " QPN " broke with IBV_EVENT_QP_ACCESS_ERR*4 bytes too far*",
			     target, b->qpn);
		SAID_LINES(peer == PEER_LOCAL ? 1 : 2);
	}
}

#define WRITE_FAILS(status, ...)                                                                  \
	do {                                                                                      \
		AT(A) {                                                                           \
			PERFORM(a, status, WRITE, 8);                                             \
			SAID("*failed with IBV_WC_" #status ": " __VA_ARGS__);                    \
		}                                                                                 \
		pair_reconnect();                                                                 \
	} while (0)

CASE(remote_keys, EACH_EXECUTOR)
{
	HEAR();
	AT(B) b->window.address = 16;
	WRITE_FAILS(REM_ACCESS_ERR, "0x10..0x18 *give the buffer's address, not an offset");
	AT(B) b->window.address = 1ull << 62;
	WRITE_FAILS(REM_ACCESS_ERR, "0x4000* check that the address and the key belong together");
	AT(B) b->window.rkey = 0xdeadbeef;
	WRITE_FAILS(REM_ACCESS_ERR, "rkey 0xdeadbeef names no memory region of explain*");
	AT(B) CHECK_OK(ibv_dereg_mr(end_expose(b, b->buffer, 64, FULL_ACCESS)));
	WRITE_FAILS(REM_ACCESS_ERR, "rkey %#x was deregistered by *(64 bytes)*", b->window.rkey);
	AT(B) end_expose(b, b->buffer, 64, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ);
	WRITE_FAILS(REM_ACCESS_ERR, "the MR with rkey * lacks IBV_ACCESS_REMOTE_WRITE; *"
				    "IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ");
	AT(B) b->window.rkey = MUST(ibv_reg_mr(MUST(ibv_alloc_pd(b->context)), b->buffer, 64, FULL_ACCESS))->rkey;
	WRITE_FAILS(REM_ACCESS_ERR, "rkey * belongs to another protection domain*");
	AT(B) {
		end_expose(b, b->buffer, 64, FULL_ACCESS | IBV_ACCESS_ON_DEMAND);
		CHECK_OK(mmap(b->buffer, b->size, PROT_NONE, MAP_FIXED | MAP_SHARED, memfd_create("", 0), 0) == MAP_FAILED);
	}
	WRITE_FAILS(REM_ACCESS_ERR, "* unmapped or protected memory in *");
}

CASE(the_qp_lacks_the_right, EACH_EXECUTOR)
{
	HEAR(.forbidden = IBV_ACCESS_REMOTE_WRITE);
	WRITE_FAILS(REM_INV_REQ_ERR, QPN " of * lacks IBV_ACCESS_REMOTE_WRITE; add that to its qp_access_flags", b->qpn);
}

CASE(local_buffers, ALONE)
{
	HEAR();
	PERFORM(a, LOC_PROT_ERR, WRITE, 100, .offset = a->size - 90);
	SAID("*IBV_WC_LOC_PROT_ERR: *outside the MR with lkey %#x *10 bytes too far*", a->mr->lkey);
	pair_reconnect();
	PERFORM(a, LOC_PROT_ERR, READ, 8, .mr = MUST(ibv_reg_mr(a->pd, a->buffer, 8, 0)));
	SAID("*IBV_WC_LOC_PROT_ERR: the MR with lkey * lacks IBV_ACCESS_LOCAL_WRITE;*");
	pair_reconnect();
	PERFORM(a, LOC_PROT_ERR, WRITE, 8, .mr = &(struct ibv_mr){.addr = a->buffer});
	SAID("*IBV_WC_LOC_PROT_ERR: lkey 0x0 names no memory region*");
	pair_reconnect();
	PERFORM(a, LOC_LEN_ERR, WRITE, a->port.max_msg_sz + 1);
	SAID("*IBV_WC_LOC_LEN_ERR: it has 2147483649 bytes, above the limit of 2147483648;*");
	pair_reconnect();
	CHECK_OK(mprotect(a->buffer, a->size, PROT_NONE));
	PERFORM(a, LOC_PROT_ERR, WRITE, 8, .mr = MUST(ibv_reg_mr(a->pd, a->buffer, 8, IBV_ACCESS_ON_DEMAND)));
	SAID("*IBV_WC_LOC_PROT_ERR: *unmapped or protected*");
	SAID_LINES(5);
}

CASE(atomics, ALONE)
{
	HEAR();
	PERFORM(a, LOC_LEN_ERR, FETCH_ADD, 4);
	SAID("*IBV_WC_LOC_LEN_ERR: its SGEs have 4 bytes; an atomic takes exactly 8");
	pair_reconnect();
	PERFORM(a, REM_INV_REQ_ERR, FETCH_ADD, 8, .remote_offset = 4);
	SAID("*IBV_WC_REM_INV_REQ_ERR: the word at %p is not aligned*", b->buffer + 4);
}

CASE(a_message_beside_its_buffer, EACH_EXECUTOR)
{
	HEAR();
	AT(B) RECEIVE(b, 1, 0, 64);
	AT(A) PERFORM(a, REM_INV_REQ_ERR, SEND, 100);
	AT(B) {
		EXPECT(b, 1, LOC_LEN_ERR);
		SAID_LINES(peer == PEER_LOCAL ? 1 : 2);
		SAID("*a receive on " QPN " failed with IBV_WC_LOC_LEN_ERR *has 100 bytes, but *holds 64;*", b->qpn);
		if (peer != PEER_LOCAL)
			SAID("*failed with IBV_WC_REM_INV_REQ_ERR: *has 100 bytes, but *holds 64;*");
	}
}

CASE(a_receive_with_a_bad_key, "asleep stopped")
{
	HEAR();
	AT(B) CHECK_OK(receive_list(b, 1, (struct ibv_sge[]){slice(b->mr, 0, 4), {64, 8, 0xdeadbeef}}, 2));
	AT(A) {
		PERFORM(a, REM_OP_ERR, SEND, 8);
		SAID("*IBV_WC_REM_OP_ERR: the receive is at fault: lkey 0xdeadbeef names no memory region*");
	}
	AT(B) SAID("*a receive on * failed with IBV_WC_LOC_PROT_ERR*lkey 0xdeadbeef*");
}

CASE(no_receive, EACH_EXECUTOR)
{
	HEAR(.finite_rnr = true);
	AT(A) {
		PERFORM(a, RNR_RETRY_EXC_ERR, SEND, 8);
		SAID("*IBV_WC_RNR_RETRY_EXC_ERR: " QPN "*has no receive posted*", b->qpn);
		SAID_LINES(1);
	}
	pair_reconnect();
	AT(B) RECEIVE(b, 1, 0, 8);
	AT(A) {
		PERFORM(a, SUCCESS, SEND, 8);
		PERFORM(a, RNR_RETRY_EXC_ERR, SEND, 8);
		SAID("*has no receive posted, all 1 being used;*");
	}
}

/* Connects B as it should be, and A after `mistake` has been at its attributes. */
#define MISCONNECT(state, mistake)                                                                \
	do {                                                                                      \
		listen_in();                                                                      \
		OPEN(.impatient = true);                                                          \
		AT(B) end_raise(b, IBV_QPS_RTS);                                                  \
		AT(A) {                                                                           \
			for (enum ibv_qp_state next = IBV_QPS_INIT; next <= IBV_QPS_RTS; next++) { \
				struct transition move = end_transition(a, next);                 \
				if (next == IBV_QPS_##state)                                      \
					move.attr.mistake;                                        \
				move.attr.retry_cnt = 1;                                          \
				CHECK_OK(ibv_modify_qp(a->qp, &move.attr, move.mask));            \
			}                                                                         \
		}                                                                                 \
	} while (0)

CASE(mismatched_psns, "local asleep")
{
	MISCONNECT(RTS, sq_psn = 0x123);
	WRITE_FAILS(RETRY_EXC_ERR, "it has PSN 0x123, but " QPN " of * expects PSN %#x;*", b->qpn, a->psn);
}

CASE(mismatched_mtus, "local asleep")
{
	MISCONNECT(RTR, path_mtu = IBV_MTU_1024);
	AT(A) {
		PERFORM(a, REM_INV_REQ_ERR, WRITE, 2000);
		SAID("*failed with *path MTU is 1024, but that of " QPN " of * is 4096*", b->qpn);
	}
}

CASE(mismatched_types, ALONE)
{
	listen_in();
	pair_open(OPTIONS(.impatient = true), OPTIONS(.type = IBV_QPT_UC));
	pair_connect();
	WRITE_FAILS(RETRY_EXC_ERR, QPN " of * is of type UC, and the sender of type RC;*", b->qpn);
}

CASE(a_wrong_lid, ALONE)
{
	MISCONNECT(RTR, ah_attr.dlid = 999);
	WRITE_FAILS(RETRY_EXC_ERR, "no active port can be reached at LID 999;*");
}

CASE(the_lid_of_another_adapter, "local+two_devices")
{
	MISCONNECT(RTR, ah_attr.dlid = 2);
	WRITE_FAILS(RETRY_EXC_ERR, QPN " of * is on *0, but the address leads to *1;*", b->qpn);
}

CASE(a_qp_number_of_nobody, ALONE)
{
	MISCONNECT(RTR, dest_qp_num = 0x777777);
	WRITE_FAILS(RETRY_EXC_ERR, "no process on fabric * has QP 0x777777;*");
}

CASE(the_state_of_the_other_qp, "asleep")
{
	MISCONNECT(RTS, timeout = 12);
	AT(B) end_move(b, IBV_QPS_ERR);
	WRITE_FAILS(RETRY_EXC_ERR, QPN " of * is in the error state;*", b->qpn);
	AT(B) {
		end_move(b, IBV_QPS_RESET);
		end_move(b, IBV_QPS_INIT);
	}
	WRITE_FAILS(RETRY_EXC_ERR, QPN " of * is in the INIT state; wait until the peer has reached RTR*", b->qpn);
	AT(B) {
		end_move(b, IBV_QPS_RESET);
		b->other = b;
		end_raise(b, IBV_QPS_RTS);
		b->other = a;
	}
	WRITE_FAILS(RETRY_EXC_ERR, "* is connected to " QPN ", not to " QPN ";*", b->qpn, a->qpn);
	AT(B) end_destroy_qp(b);
	AT(A) {
		PERFORM(a, RETRY_EXC_ERR, WRITE, 8);
		SAID("*has destroyed " QPN ";*", b->qpn);
	}
}

CASE(a_peer_that_exited, "asleep asleep+seccomp+undumpable")
{
	pid_t target = pid_of(B);

	HEAR(.impatient = true);
	AT(A) {
		peer_kill();
		PERFORM(a, RETRY_EXC_ERR, WRITE, 8);
		SAID("*IBV_WC_RETRY_EXC_ERR: the peer, *\\[%d\\], has exited*", target);
	}
}

CASE(a_peer_that_exited_before_the_connection, "asleep")
{
	pid_t target = pid_of(B);

	listen_in();
	OPEN(.impatient = true);
	AT(A) {
		peer_kill();
		end_raise(a, IBV_QPS_RTS);
		PERFORM(a, RETRY_EXC_ERR, WRITE, 8);
		SAID("*IBV_WC_RETRY_EXC_ERR: the peer, *\\[%d\\], has exited*", target);
	}
}

CASE(an_overrun_cq, ALONE)
{
	HEAR(.cqe = 3);
	for (int i = 0; i < 4; i++)
		POST(a, WRITE, 8);
	SAID("*CQ * overran (IBV_EVENT_CQ_ERR), which breaks " QPN ": all its 3 entries*", a->qpn);
}

CASE(windows, ALONE)
{
	HEAR();
	struct ibv_mw *window = MUST(ibv_alloc_mw(b->pd, IBV_MW_TYPE_1));
	struct ibv_mw_bind bind = {
		.send_flags = IBV_SEND_SIGNALED,
		.bind_info = {b->mr, (uintptr_t)b->buffer, 64, IBV_ACCESS_REMOTE_WRITE},
	};

	CHECK_OK(ibv_bind_mw(b->qp, window, &bind));
	EXPECT(b, 0, MW_BIND_ERR);
	SAID("*IBV_WR_BIND_MW * failed with IBV_WC_MW_BIND_ERR: the region lacks IBV_ACCESS_MW_BIND");
	pair_reconnect();

	bind.bind_info.mr = MUST(ibv_reg_mr(b->pd, b->buffer, 64, FULL_ACCESS | IBV_ACCESS_MW_BIND));
	CHECK_OK(ibv_bind_mw(b->qp, window, &bind));
	EXPECT(b, 0, SUCCESS);
	CHECK_EQ(ibv_dereg_mr(bind.bind_info.mr), EBUSY);
	SAID("*ibv_dereg_mr failed with EBUSY: *the windows that are bound to it");
	b->window.rkey = window->rkey;
	CHECK_OK(ibv_dealloc_mw(window));
	WRITE_FAILS(REM_ACCESS_ERR, "rkey * was of a memory window that * no longer has bound;*");
}

CASE(keys_of_the_wrong_kind, ALONE)
{
	struct request request;

	HEAR();
	RECEIVE(b, 1, 0, 8);
	PREPARE(&request, a, IBV_WR_SEND_WITH_INV, 8);
	request.wr.invalidate_rkey = b->mr->rkey;
	CHECK_OK(submit(a, &request));
	SAID("*cannot invalidate: rkey %#x is the wrong kind of key*", b->mr->rkey);

	CONNECT();
	struct ibv_mr *region = MUST(ibv_reg_mr(b->pd, b->buffer, 64, FULL_ACCESS | IBV_ACCESS_MW_BIND));

	PREPARE(&request, b, IBV_WR_BIND_MW, 0);
	request.wr.bind_mw.mw = MUST(ibv_alloc_mw(b->pd, IBV_MW_TYPE_2));
	request.wr.bind_mw.rkey = b->window.rkey = ibv_inc_rkey(request.wr.bind_mw.mw->rkey);
	request.wr.bind_mw.bind_info = (struct ibv_mw_bind_info){region, b->window.address, 64, REMOTE_ACCESS};
	CHECK_OK(submit(b, &request));
	EXPECT(b, 0, SUCCESS);
	end_create_qp(b);
	pair_reconnect();
	WRITE_FAILS(REM_ACCESS_ERR, "rkey * is of a type 2 memory window that * bound through another QP;*");
}

CASE(a_correct_program_gets_silence, "local asleep stopped")
{
	HEAR(.cqe = 4);
	check_traffic();
	/* A receive that comes late, more flushes than the CQ holds, and objects left at exit. */
	AT(A) POST(a, SEND, 8, .id = 1);
	AT(B) {
		settle();
		for (int i = 0; i < 10; i++)
			RECEIVE(b, i, 0, 8);
		EXPECT(b, 0, SUCCESS);
	}
	AT(A) EXPECT(a, 1, SUCCESS);
	AT(B) end_move(b, IBV_QPS_ERR);
	SAID_LINES(0);
}
