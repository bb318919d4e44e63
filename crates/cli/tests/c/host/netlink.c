/* The socket of NETLINK_RDMA, the sockets beside it, and what iproute2's rdma makes of it. */
#include <dirent.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <rdma/rdma_netlink.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "said.h"

static const struct sockaddr_nl kernel = {.nl_family = AF_NETLINK};

static const struct nlmsghdr list_devices = {
	.nlmsg_len = sizeof list_devices,
	.nlmsg_type = RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_GET),
	.nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP,
	.nlmsg_seq = 9,
};

static union {
	struct nlmsghdr header;
	char bytes[32 * KIB];
} reply;

static int open_netlink(int flags, int family)
{
	int fd = socket(AF_NETLINK, SOCK_RAW | flags, family);

	CHECK_THAT(fd, >=, 0);
	return fd;
}

static int bind_to(int fd, uint32_t port_id)
{
	struct sockaddr_nl address = {.nl_family = AF_NETLINK, .nl_pid = port_id};

	return bind(fd, (void *)&address, sizeof address);
}

static uint32_t port_id(int fd)
{
	struct sockaddr_storage address;
	socklen_t length = sizeof address;

	CHECK_OK(getsockname(fd, (void *)&address, &length));
	CHECK_EQ(length, sizeof kernel);
	CHECK_EQ(address.ss_family, AF_NETLINK);
	return ((struct sockaddr_nl *)&address)->nl_pid;
}

/* Returns the type of the next message, which must be from the kernel and for this socket. */
static int take(int fd)
{
	struct sockaddr_nl sender;
	socklen_t length = sizeof sender;

	CHECK(readable(fd, PATIENCE_SECONDS * 1000));
	ssize_t size = recv(fd, NULL, 0, MSG_PEEK | MSG_TRUNC);
	CHECK_EQ(recvfrom(fd, &reply, sizeof reply, 0, (void *)&sender, &length), size);
	CHECK_EQ(length, sizeof sender);
	CHECK_OK(memcmp(&sender, &kernel, sizeof sender));
	CHECK_EQ(reply.header.nlmsg_pid, port_id(fd));
	return reply.header.nlmsg_type;
}

static int count_entries(const char *path)
{
	DIR *dir = MUST(opendir(path));
	int count = 0;

	while (readdir(dir))
		count++;
	CHECK_OK(closedir(dir));
	return count;
}

CASE(every_way_of_sending, "local+two_devices")
{
	int fd = open_netlink(SOCK_NONBLOCK, NETLINK_RDMA);
	struct iovec part = {(void *)&list_devices, sizeof list_devices};
	struct msghdr message = {(void *)&kernel, sizeof kernel, &part, 1, NULL, 0, 0};

	CHECK_OK(connect(fd, (void *)&kernel, sizeof kernel));
	CHECK_FAILS(read(fd, &reply, sizeof reply), -1, EAGAIN);
	CHECK_EQ(write(fd, "", 0), 0);
	CHECK_EQ(write(fd, &list_devices, sizeof list_devices), sizeof list_devices);
	CHECK_EQ(sendto(fd, &list_devices, sizeof list_devices, 0, (void *)&kernel, sizeof kernel), sizeof list_devices);
	CHECK_EQ(sendmsg(fd, &message, 0), sizeof list_devices);
	for (int i = 0; i < 3; i++) {
		CHECK_EQ(take(fd), list_devices.nlmsg_type);
		CHECK_EQ(take(fd), list_devices.nlmsg_type);
		CHECK_EQ(take(fd), NLMSG_DONE);
		CHECK_EQ(reply.header.nlmsg_seq, list_devices.nlmsg_seq);
	}
}

CASE(port_ids_and_flags, ALONE)
{
	int first = open_netlink(0, NETLINK_RDMA), second = open_netlink(SOCK_CLOEXEC, NETLINK_RDMA), on = 1;

	CHECK_EQ(fcntl(first, F_GETFD), 0);
	CHECK_EQ(fcntl(second, F_GETFD), FD_CLOEXEC);
	CHECK_EQ(port_id(first), 0);
	CHECK_FAILS(bind(first, (void *)&kernel, 4), -1, EINVAL);
	CHECK_OK(bind_to(first, 0));
	CHECK_EQ(port_id(dup(first)), getpid());
	CHECK_FAILS(bind_to(first, 1), -1, EINVAL);
	CHECK_FAILS(bind_to(second, getpid()), -1, EADDRINUSE);
	CHECK_OK(bind_to(second, 0));
	CHECK(port_id(second) && port_id(second) != port_id(first));
	CHECK_OK(setsockopt(first, SOL_NETLINK, NETLINK_EXT_ACK, &on, sizeof on));
	CHECK_FAILS(setsockopt(first, SOL_NETLINK, 999, &on, sizeof on), -1, ENOPROTOOPT);
	CHECK_FAILS(socket(AF_NETLINK, SOCK_STREAM, NETLINK_RDMA), -1, ESOCKTNOSUPPORT);
}

CASE(closing_leaves_nothing, ALONE)
{
	int threads = count_entries("/proc/self/task"), descriptors = count_entries("/proc/self/fd");

	for (int i = 0; i < 20; i++) {
		int fd = open_netlink(0, NETLINK_RDMA);

		CHECK_EQ(write(fd, &list_devices, sizeof list_devices), sizeof list_devices);
		CHECK_OK(close(fd));
	}
	WAIT_UNTIL(count_entries("/proc/self/task") == threads);
	CHECK_EQ(count_entries("/proc/self/fd"), descriptors);
}

static void use_other_sockets(void)
{
	struct {
		struct nlmsghdr header;
		struct ifinfomsg link;
	} request = {{sizeof request, RTM_GETLINK, NLM_F_REQUEST, 1, 0}, {.ifi_index = 1}};
	struct sockaddr_un name = {AF_UNIX, "socket"}, sender;
	int route = open_netlink(0, NETLINK_ROUTE), local = socket(AF_UNIX, SOCK_DGRAM, 0), protocol = -1;
	socklen_t length = sizeof protocol;

	CHECK_OK(getsockopt(route, SOL_SOCKET, SO_PROTOCOL, &protocol, &length));
	CHECK_EQ(protocol, NETLINK_ROUTE);
	CHECK_EQ(send(route, &request, sizeof request, 0), sizeof request);
	CHECK_EQ(take(route), RTM_NEWLINK);

	errno = EDOM;
	CHECK_OK(bind(local, (void *)&name, sizeof name));
	CHECK_OK(connect(local, (void *)&name, sizeof name));
	CHECK_EQ(send(local, "x", 1, 0), 1);
	length = sizeof sender;
	CHECK_EQ(recvfrom(local, &reply, 1, 0, (void *)&sender, &length), 1);
	CHECK_OK(strcmp(sender.sun_path, name.sun_path));
	CHECK_OK(unlink(name.sun_path));
	CHECK_EQ(errno, EDOM);
	CHECK_FAILS(bind(local, NULL, sizeof name), -1, EFAULT);
	CHECK_FAILS(recvmsg(local, NULL, 0), -1, EFAULT);
	CHECK_FAILS(getsockname(-1, (void *)&sender, &length), -1, EBADF);
	CHECK_FAILS(setsockopt(local, SOL_NETLINK, NETLINK_EXT_ACK, &protocol, sizeof protocol), -1, EOPNOTSUPP);
}

CASE(other_sockets_are_the_kernels, ALONE NATIVE)
{
	use_other_sockets();
	CHECK_EQ(count_entries("/proc/self/task"), 2 + 1);
	open_netlink(0, NETLINK_RDMA);
	use_other_sockets();
}

static char *rdma(const char *arguments)
{
	char words[128];

	snprintf(words, sizeof words, "run -- rdma %s", arguments);
	struct output output = softverbs(words);
	CHECK_OK(output.status);
	return output.text;
}

CASE(resources_are_on_their_devices, "asleep+two_devices asleep+two_devices+ethernet")
{
	pid_t first = pid_of(A), second = pid_of(B);

	pair_open(OPTIONS(.cqe = 100), OPTIONS(.device = 1, .srq = true, .size = 8 * KIB));
	AT(A) SHOWS(rdma("res show qp"), "link soft0/- lqpn %u * state RESET *", a->qpn);
	pair_connect();
	AT(B) CHECK_EQ(ibv_get_device_index(b->context->device), 1);
	AT(A) {
		PERFORM(a, SUCCESS, WRITE, 8);
		SHOWS(rdma("res"), "0: soft0: pd 1 cq 1 qp 1 cm_id 0 mr 1 ctx 1 srq 0 ");
		SHOWS(rdma("res"), "1: soft1: pd 1 cq 1 qp 1 cm_id 0 mr 1 ctx 1 srq 1 ");
		SHOWS(rdma("res show qp link soft0"), "link soft0/1 lqpn %u rqpn %u type RC state RTS * sq-psn %u * pid %d comm host ",
		      a->qpn, b->qpn, (a->psn + 1) & 0xffffff, first);
		SHOWS(rdma("res show cq dev soft0"), "dev soft0 cqn * cqe %d users 2 * pid %d *", a->cq->cqe, first);
		SHOWS(rdma("res show mr mrlen 8192"), "dev soft1 mrn * mrlen 8192 pdn * pid %d *", second);
		SHOWS(rdma("res show pd dev soft1"), "dev soft1 pdn * users 3 * pid %d *", second);
		SHOWS(rdma("res show srq"), "dev soft1 srqn * type BASIC lqpn %u *", b->qpn);
	}
	pair_close();
	AT(A) SHOWS(rdma("res show soft1"), "1: soft1: pd 0 cq 0 qp 0 cm_id 0 mr 0 ctx 0 srq 0 ");
}

CASE(a_stopped_process_shows_its_qps, "stopped")
{
	pid_t second = pid_of(B);

	CONNECT();
	AT(A) SHOWS(rdma("res show qp"), "link soft0/1 lqpn %u rqpn %u type RC state RTS * pid %d *", b->qpn, a->qpn, second);
}

CASE(each_wire_address_is_a_host, "asleep+wire")
{
	CONNECT();
	AT(A) SHOWS(rdma("res"), "0: soft0: pd 1 cq 1 qp 1 *");
}

CASE(thousands_of_qps, ALONE NATIVE)
{
	int lines = 0;

	OPEN();
	for (int i = 2; i < 3000; i++)
		end_create_qp(a);
	FILE *listing = MUST(popen("rdma res show qp", "r"));
	for (int letter; (letter = getc(listing)) != EOF;)
		lines += letter == '\n';
	CHECK_OK(pclose(listing));
	CHECK_EQ(lines, 3000);
}
