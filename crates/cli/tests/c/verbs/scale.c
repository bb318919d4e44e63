/* Many threads, and many queue pairs. */
#include <pthread.h>
#include <sys/resource.h>

#include "work.h"

enum { THREADS = 4 };

static void in_threads(void *(*body)(void *))
{
	pthread_t threads[THREADS];

	for (uintptr_t i = 0; i < THREADS; i++)
		CHECK_OK(pthread_create(&threads[i], NULL, body, (void *)i));
	for (int i = 0; i < THREADS; i++)
		CHECK_OK(pthread_join(threads[i], NULL));
}

static struct end *initiators[THREADS];

static void *write_and_read_back(void *index)
{
	enum { LONGEST = 30000 };
	struct end *end = initiators[(uintptr_t)index];
	uint64_t seed = (uintptr_t)index;

	for (int round = 0; round < 200; round++) {
		size_t length = 1 + draw_below(&seed, LONGEST);
		struct ibv_mr *mr = MUST(ibv_reg_mr(end->pd, end->buffer + LONGEST, length, FULL_ACCESS));

		fill(end->buffer, length, seed);
		POST(end, WRITE, length, .unsignalled = true);
		PERFORM(end, SUCCESS, READ, length, .mr = mr);
		CHECK_PATTERN(mr->addr, length, seed);
		CHECK_OK(ibv_dereg_mr(mr));
	}
	return NULL;
}

CASE(threads_with_a_connection_each, PAIRED)
{
	for (int i = 0; i < THREADS; i++) {
		CONNECT();
		initiators[i] = a;
	}
	AT(A) in_threads(write_and_read_back);
}

enum { EACH = 1000 };
static _Atomic int completions[THREADS * EACH];

static void *post_and_take_any(void *index)
{
	for (int i = 0; i < EACH; i++) {
		POST(a, FETCH_ADD, 8, .id = (uintptr_t)index * EACH + i, .compare_add = 1);
		struct ibv_wc wc = NEXT_COMPLETION(a);

		CHECK_EQ(wc.status, IBV_WC_SUCCESS);
		CHECK_THAT(wc.wr_id, <, COUNT(completions));
		completions[wc.wr_id]++;
	}
	return NULL;
}

CASE(threads_on_one_qp_and_cq, PAIRED)
{
	CONNECT();
	AT(B) *(uint64_t *)b->buffer = 0;
	AT(A) {
		in_threads(post_and_take_any);
		for (size_t i = 0; i < COUNT(completions); i++)
			CHECK_EQ(completions[i], 1);
	}
	AT(B) CHECK_EQ(*(uint64_t *)b->buffer, THREADS * EACH);
}

static void *open_and_close(void *index)
{
	for (int round = 0; round < 20; round++) {
		struct end end = {.other = &end};

		end_open(&end, OPTIONS(.channel = true));
		end_raise(&end, IBV_QPS_RTS);
		fill(end.buffer, KIB, (uintptr_t)index);
		PERFORM(&end, SUCCESS, WRITE, KIB, .remote_offset = KIB);
		CHECK_PATTERN(end.buffer + KIB, KIB, (uintptr_t)index);
		end_close(&end);
	}
	return NULL;
}

CASE(threads_open_and_close_the_device, ALONE) { in_threads(open_and_close); }

CASE(four_thousand_qps_in_1024_descriptors, "local asleep stopped asleep+seccomp+undumpable" NATIVE)
{
	enum { QPS = 4000, SLOT = 16 };
	static struct ibv_qp *qps[2][QPS];
	uint32_t(*numbers)[QPS] = shared(2 * sizeof *numbers);

	CHECK_OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){1024, 1024}));
	OPEN(.depth = 4, .cqe = QPS, .size = QPS * SLOT);
	struct end *ends[] = {a, b};

	for (enum side side = A; side <= B; side++)
		AT(side) for (int i = 0; i < QPS; i++) {
			end_create_qp(ends[side]);
			qps[side][i] = ends[side]->qp;
			numbers[side][i] = ends[side]->qpn;
		}
	for (enum side side = A; side <= B; side++)
		AT(side) for (int i = 0; i < QPS; i++) {
			ends[side]->qp = qps[side][i];
			ends[!side]->qpn = numbers[!side][i];
			end_raise(ends[side], IBV_QPS_RTS);
			RECEIVE(ends[side], i, i * SLOT, SLOT);
		}
	AT(A) fill(a->buffer, a->size, 1);
	for (enum side side = A; side <= B; side++)
		AT(side) {
			/* In this step, or B could be stopped in the midst of executing them. */
			for (int i = 0; side == A && i < QPS; i++) {
				a->qp = qps[A][i];
				POST(a, SEND, SLOT, .id = i, .offset = i * SLOT);
			}
			for (int i = 0; i < QPS; i++) {
				struct ibv_wc wc = NEXT_COMPLETION(ends[side]);

				CHECK_EQ(wc.status, IBV_WC_SUCCESS);
				CHECK_EQ(wc.qp_num, numbers[side][wc.wr_id]);
			}
			CHECK_PATTERN(ends[side]->buffer, QPS * SLOT, 1);
			for (int i = 0; i < QPS; i++)
				CHECK_OK(ibv_destroy_qp(qps[side][i]));
		}
}
