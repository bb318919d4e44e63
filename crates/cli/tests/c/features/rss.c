/* Work queues, and the RSS QPs that spread frames over them. */
#include "frames.h"

enum {
	LOG_QUEUES = 3,
	QUEUES = 1 << LOG_QUEUES,
	IPV4 = IBV_RX_HASH_SRC_IPV4 | IBV_RX_HASH_DST_IPV4,
	IPV6 = IBV_RX_HASH_SRC_IPV6 | IBV_RX_HASH_DST_IPV6,
	TCP = IBV_RX_HASH_SRC_PORT_TCP | IBV_RX_HASH_DST_PORT_TCP,
};

/* The key of Microsoft's verification vectors. */
static uint8_t key[] = "\x6d\x5a\x56\xda\x25\x5b\x0e\xc2\x41\x67\x25\x3d\x43\xa3\x8f\xb0\xd0\xca\x2b\xcb"
		       "\xae\x7b\x30\xb4\x77\xcb\x2d\xa3\x80\x30\xf2\x0c\x6a\x42\xb7\x3b\xbe\xac\x01\xfa";

static struct ibv_wq *queues[QUEUES];
static struct ibv_rwq_ind_table *table;

static int move_queue(struct ibv_wq *wq, enum ibv_wq_state state)
{
	return ibv_modify_wq(wq, &(struct ibv_wq_attr){.attr_mask = IBV_WQ_ATTR_STATE, .wq_state = state});
}

static int post_to(int queue)
{
	struct ibv_sge sge = slice(b->mr, queue * FRAME_ROOM, FRAME_ROOM);
	struct ibv_recv_wr wr = {.wr_id = queue, .sg_list = &sge, .num_sge = 1}, *bad;

	return ibv_post_wq_recv(queues[queue], &wr, &bad);
}

static void create_table(void)
{
	for (int i = 0; i < QUEUES; i++) {
		struct ibv_wq_init_attr init = {.max_wr = 4, .max_sge = 1, .pd = b->pd, .cq = b->cq};

		queues[i] = MUST(ibv_create_wq(b->context, &init));
		CHECK_OK(move_queue(queues[i], IBV_WQS_RDY));
		CHECK_OK(post_to(i));
	}
	table = MUST(ibv_create_rwq_ind_table(b->context, &(struct ibv_rwq_ind_table_init_attr){LOG_QUEUES, queues, 0}));
}

static struct ibv_qp *create_rss_qp(uint64_t fields, uint8_t key_length)
{
	struct ibv_qp_init_attr_ex init = {
		.qp_type = IBV_QPT_RAW_PACKET,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH,
		.pd = b->pd,
		.rwq_ind_tbl = table,
		.rx_hash_conf = {IBV_RX_HASH_FUNC_TOEPLITZ, key_length, key, fields},
	};

	return ibv_create_qp_ex(b->context, &init);
}

CASE(the_hash_chooses_the_queue, RAW_PAIRED RAW("asleep+chaos"))
{
	const char *from = "3ffe:2501:200:1fff::7", *to = "3ffe:2501:200:3::1";
	const struct {
		struct frame frame;
		uint32_t hash;
	} vectors[] = {
		{{.protocol = IPPROTO_TCP}, 0x51ccc178},
		{{.protocol = IPPROTO_UDP}, 0x323e8fc2},
		{{.from = "24.19.198.95", .to = "12.22.207.184", .vlan = 3}, 0xd2d0a5de},
		{{.from = "153.39.163.191", .to = "202.188.127.2"}, 0x5d1809c5},
		{{.from = from, .to = to, .protocol = IPPROTO_TCP}, 0x40207d3d},
	};

	raw_connect(OPTIONS());
	AT(B) {
		create_table();
		FLOW(MUST(create_rss_qp(IPV4 | TCP, 40)), ATTR(), {.ipv4 = {IBV_FLOW_SPEC_IPV4}});
		FLOW(MUST(create_rss_qp(IPV6 | TCP, 40)), ATTR(), {.ipv6 = {IBV_FLOW_SPEC_IPV6}});
	}
	for (unsigned i = 0; i < COUNT(vectors); i++) {
		int queue = vectors[i].hash % QUEUES;

		AT(A) send_frame(a, vectors[i].frame);
		AT(B) {
			CHECK_EQ(EXPECT(b, queue, SUCCESS).qp_num, queues[queue]->wq_num);
			check_frame(HERE, b->buffer + queue * FRAME_ROOM, vectors[i].frame);
			CHECK_OK(post_to(queue));
		}
	}
}

CASE(a_work_queue_has_three_states, RAW_ALONE)
{
	/* That of the default frame's addresses. */
	enum { QUEUE = 0x323e8fc2 % QUEUES };

	raw_connect(OPTIONS());
	create_table();
	FLOW(MUST(create_rss_qp(IPV4, 40)), ATTR(), TO_MAC(2));
	CHECK_OK(move_queue(queues[QUEUE], IBV_WQS_ERR));
	CHECK_EQ(queues[QUEUE]->state, IBV_WQS_ERR);
	EXPECT(b, QUEUE, WR_FLUSH_ERR);
	send_frame(a, FRAME());
	EXPECT_NOTHING(b);
	CHECK_EQ(move_queue(queues[QUEUE], IBV_WQS_RDY), EINVAL);
	CHECK_OK(move_queue(queues[QUEUE], IBV_WQS_RESET));
	CHECK_EQ(post_to(QUEUE), EINVAL);
	CHECK_OK(move_queue(queues[QUEUE], IBV_WQS_RDY));
	CHECK_OK(post_to(QUEUE));
	send_frame(a, FRAME());
	EXPECT(b, QUEUE, SUCCESS);
}

CASE(rss_objects_are_checked, RAW_ALONE)
{
	struct ibv_device_attr_ex offer;

	raw_connect(OPTIONS());
	create_table();
	CHECK_OK(ibv_query_device_ex(b->context, NULL, &offer));
	CHECK(offer.orig_attr.device_cap_flags & IBV_DEVICE_MANAGED_FLOW_STEERING);
	CHECK_EQ(offer.rss_caps.supported_qpts, 1 << IBV_QPT_RAW_PACKET);
	CHECK_EQ(offer.rss_caps.rx_hash_fields_mask, 0xff);
	CHECK_EQ(offer.raw_packet_caps, IBV_RAW_PACKET_CAP_IP_CSUM);

	struct ibv_rwq_ind_table_init_attr too_large = {
		__builtin_ctz(offer.rss_caps.max_rwq_indirection_table_size) + 1, queues, 0};

	CHECK_FAILS(ibv_create_rwq_ind_table(b->context, &too_large), NULL, EINVAL);
	CHECK_FAILS(ibv_create_rwq_ind_table(a->context, &(struct ibv_rwq_ind_table_init_attr){0, queues, 0}), NULL, EINVAL);
	CHECK_FAILS(create_rss_qp(IPV4, 39), NULL, EINVAL);
	CHECK_FAILS(create_rss_qp(0, 40), NULL, EINVAL);
	CHECK_FAILS(create_rss_qp(IPV4 | IPV6, 40), NULL, EINVAL);
	CHECK_FAILS(create_rss_qp(IPV4 | IBV_RX_HASH_INNER, 40), NULL, EOPNOTSUPP);

	struct end rss = *b;

	rss.qp = MUST(create_rss_qp(IPV4, 40));
	CHECK_EQ(ibv_modify_qp(rss.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RESET}, IBV_QP_STATE), EOPNOTSUPP);
	CHECK_EQ(receive(&rss, 1, 0, KIB), EINVAL);
	CHECK_EQ(post(&rss, WORK(SEND, 100)), ENOMEM);
	CHECK_EQ(ibv_destroy_rwq_ind_table(table), EBUSY);
	CHECK_OK(ibv_destroy_qp(rss.qp));
	CHECK_EQ(ibv_destroy_wq(queues[0]), EBUSY);
	CHECK_OK(ibv_destroy_rwq_ind_table(table));
	for (int i = 0; i < QUEUES; i++)
		CHECK_OK(ibv_destroy_wq(queues[i]));
	pair_close();
}
