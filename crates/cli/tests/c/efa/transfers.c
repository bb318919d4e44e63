/* What SRD delivers, and in which order. */
#include <string.h>
#include <sys/mman.h>

#include "srd.h"

enum { LONG = 300 * KIB + 1 };

CASE(a_send_has_no_header_and_names_its_sender, EFA_PAIRED ON_EFA("local+wire"))
{
	SRD_CONNECT();
	AT(B) RECEIVE(b, 1, 0, MAX_SEND);
	AT(A) {
		fill(a->buffer, MAX_SEND, 1);
		SRD_POST(a, SEND_IMM, MAX_SEND, .id = 2);
		EXPECT(a, 2, SUCCESS);
	}
	AT(B) {
		struct ibv_wc wc = EXPECT(b, 1, SUCCESS);
		struct efadv_ah_attr ah;

		CHECK_OK(efadv_query_ah(b->ah, &ah, sizeof ah));
		CHECK_EQ(wc.slid, ah.ahn);
		CHECK_EQ(wc.src_qp, a->qpn);
		CHECK_EQ(wc.byte_len, MAX_SEND);
		CHECK_EQ(wc.wc_flags, IBV_WC_WITH_IMM);
		CHECK_EQ(wc.imm_data, IMMEDIATE);
		CHECK_HOLDS(b, 0, MAX_SEND, 1);
	}
}

CASE(reads_and_writes_carry_long_messages, EFA_PAIRED EFA_LOSSY)
{
	SRD_CONNECT();
	AT(B) RECEIVE(b, 1, 0, 0);
	AT(A) {
		fill(a->buffer, LONG, 2);
		SRD_POST(a, WRITE_IMM, LONG, .id = 2, .remote_offset = 7);
		CHECK_EQ(EXPECT(a, 2, SUCCESS).opcode, IBV_WC_RDMA_WRITE);
		memset(a->buffer, BLANK, LONG);
		SRD_POST(a, READ, LONG, .id = 3, .offset = 9, .remote_offset = 7);
		/* The adapter reports a read as a send. */
		CHECK_EQ(EXPECT(a, 3, SUCCESS).opcode, IBV_WC_SEND);
		CHECK_HOLDS(a, 9, LONG, 2);
	}
	AT(B) {
		struct ibv_wc wc = EXPECT(b, 1, SUCCESS);

		CHECK_EQ(wc.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
		CHECK_EQ(wc.byte_len, LONG);
		CHECK_HOLDS(b, 7, LONG, 2);
	}
}

CASE(a_request_takes_the_time_of_its_cables, ON_EFA("asleep+slow"))
{
	SRD_CONNECT();
	AT(A) {
		double start = now();

		SRD_POST(a, READ, LONG);
		EXPECT(a, 0, SUCCESS);
		CHECK_THAT((now() - start) * 1e6, >=, slow_us(4, LONG));
	}
}

/* Posts a number in each message, and returns how many arrived after a higher one. */
static int overtaken_in_a_burst(int count, bool waits_for_receives)
{
	bool seen[DEPTH] = {0};
	int *overtaken = shared(sizeof *overtaken);

	AT(B) for (int i = 0; i < count && !waits_for_receives; i++) RECEIVE(b, i, i, 1);
	AT(A) for (int i = 0; i < count; i++) {
		a->buffer[i] = i;
		SRD_POST(a, SEND, 1, .id = i, .offset = i, .flags = i % 2 ? IBV_SEND_INLINE : 0);
	}
	AT(B) for (int i = 0; i < count && waits_for_receives; i++) RECEIVE(b, i, i, 1);
	AT(A) for (int i = 0; i < count; i++) {
		struct ibv_wc wc = NEXT_COMPLETION(a);

		CHECK_EQ(wc.status, IBV_WC_SUCCESS);
		CHECK(!seen[wc.wr_id]);
		seen[wc.wr_id] = true;
	}
	memset(seen, 0, sizeof seen);
	AT(B) for (int i = 0, highest = -1; i < count; i++) {
		struct ibv_wc wc = NEXT_COMPLETION(b);
		int number = b->buffer[wc.wr_id];

		CHECK_EQ(wc.status, IBV_WC_SUCCESS);
		CHECK(!seen[number]);
		seen[number] = true;
		*overtaken += number < highest;
		highest = number > highest ? number : highest;
	}
	AT(B) EXPECT_NOTHING(b);
	return *overtaken;
}

CASE(a_burst_arrives_out_of_order, ON_EFA("asleep") ON_EFA("polling") ON_EFA("asleep+chaos") EFA_WIRED EFA_LOSSY)
{
	SRD_CONNECT();
	for (int round = 0; overtaken_in_a_burst(DEPTH, false) == 0; round++)
		CHECK_THAT(round, <, 20);
}

/* Without chaos, a request that finds nothing in flight is never overtaken. */
CASE(chaos_lets_the_second_of_two_messages_arrive_first, ON_EFA("asleep+chaos"))
{
	SRD_CONNECT();
	for (int round = 0; overtaken_in_a_burst(2, false) == 0; round++)
		CHECK_THAT(round, <, 100);
}

CASE(each_message_arrives_once_after_waiting_for_its_receive,
     ON_EFA("asleep") ON_EFA("asleep+timed") ON_EFA("asleep+chaos") EFA_WIRED EFA_LOSSY)
{
	SRD_CONNECT();
	overtaken_in_a_burst(DEPTH, true);
}

CASE(a_request_that_waits_for_a_receive_holds_up_no_other, EFA_PAIRED)
{
	SRD_CONNECT();
	AT(A) {
		fill(a->buffer, LONG, 3);
		SRD_POST(a, WRITE_IMM, LONG, .id = 1);
		SRD_POST(a, WRITE, 8, .id = 2);
		EXPECT(a, 2, SUCCESS);
		EXPECT_NOTHING(a);
	}
	AT(B) RECEIVE(b, 3, 0, 0);
	AT(A) EXPECT(a, 1, SUCCESS);
	AT(B) {
		EXPECT(b, 3, SUCCESS);
		CHECK_HOLDS(b, 0, LONG, 3);
	}
}

CASE(a_sender_without_an_address_handle_is_known_by_its_gid, ON_EFA("asleep") EFA_WIRED)
{
	SRD_CONNECT();
	AT(B) {
		CHECK_OK(ibv_destroy_ah(b->ah));
		RECEIVE(b, 1, 0, 8);
	}
	AT(A) SRD_POST(a, SEND, 8);
	AT(B) {
		union ibv_gid gid;

		WAIT_UNTIL(ibv_start_poll(b->cq_ex, &(struct ibv_poll_cq_attr){0}) == 0);
		CHECK_EQ(ibv_wc_read_slid(b->cq_ex), 0xffff);
		CHECK_OK(efadv_wc_read_sgid(efadv_cq_from_ibv_cq_ex(b->cq_ex), &gid));
		CHECK(!memcmp(&gid, &a->gid, sizeof gid));
		ibv_end_poll(b->cq_ex);
	}
}

CASE(a_datagram_leaves_room_for_a_header_that_it_lacks, ON_EFA("asleep") EFA_WIRED)
{
	efa_connect(IBV_QPT_UD, RNR_FOR_EVER);
	AT(B) RECEIVE(b, 1, 0, KIB);
	AT(A) {
		fill(a->buffer, 100, 4);
		SRD_POST(a, SEND, 100);
		CHECK_EQ(SRD_TRY(a, SEND, 100, .unsignalled = true), EINVAL);
	}
	AT(B) {
		struct ibv_wc wc = EXPECT(b, 1, SUCCESS);

		CHECK_EQ(wc.wc_flags, 0);
		CHECK_EQ(wc.byte_len, GRH_SIZE + 100);
		CHECK_HOLDS(b, GRH_SIZE, 100, 4);
	}
}

/* A QP number has 16 bits, which all the processes of a job share. */
enum { RANKS = 40 };

static struct crowd {
	_Atomic unsigned arrived, ready;
	uint32_t qpns[RANKS];
} *crowd;

static void send_to_the_next_rank(void)
{
	const unsigned rank = crowd->arrived++;

	SRD_CONNECT();
	RECEIVE(b, 1, 0, 8);
	CHECK_THAT(crowd->qpns[rank] = b->qpn, <, 1 << 16);
	crowd->ready++;
	WAIT_UNTIL(crowd->ready >= RANKS);
	fill(a->buffer, 8, rank);
	CHECK_OK(srd_post_to(a, WORK(SEND, 8, .id = 2), crowd->qpns[(rank + 1) % RANKS], QKEY));
	EXPECT(a, 2, SUCCESS);
	EXPECT(b, 1, SUCCESS);
	CHECK_HOLDS(b, 0, 8, (rank + RANKS - 1) % RANKS);
	/* The rank before this one may not have seen its acknowledgement yet. */
	crowd->ready++;
	WAIT_UNTIL(crowd->ready == 2 * RANKS);
}

CASE(a_job_may_have_many_ranks, ON_EFA("local") NATIVE)
{
	pid_t ranks[RANKS];

	/* Not from `shared`, or the ranks would all get the same memory for their ends. */
	crowd = mmap(NULL, sizeof *crowd, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	CHECK(crowd != MAP_FAILED);
	for (unsigned i = 0; i < RANKS; i++)
		ranks[i] = spawn(send_to_the_next_rank);
	for (unsigned i = 0; i < RANKS; i++)
		CHECK_OK(wait_status(ranks[i]));
}
