/* Regions of memory that a descriptor names. */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "said.h"

enum { SIZE = 256 * KIB, OFFSET = 64 * KIB + 8, LENGTH = 100 * KIB };

static const uint64_t IOVA = 0x7700000008;

/* It has the pattern of the seed from OFFSET on. */
static int create_buffer(int fd, uint8_t **bytes, unsigned seed)
{
	CHECK_OK(ftruncate(fd, SIZE));
	*bytes = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	CHECK(*bytes != MAP_FAILED);
	fill(*bytes + OFFSET, LENGTH, seed);
	return fd;
}

CASE(peers_reach_the_memory_after_the_descriptor_is_closed,
     "local+mlx5 polling+mlx5 stopped+mlx5 stopped+seccomp+mlx5 asleep+seccomp+undumpable+mlx5")
{
	uint8_t *bytes = NULL;

	CONNECT(.size = SIZE);
	AT(B) {
		int fd = create_buffer(memfd_create("buffer", 0), &bytes, 1);
		struct ibv_mr *mr = MUST(ibv_reg_dmabuf_mr(b->pd, OFFSET, LENGTH, IOVA, fd, FULL_ACCESS));

		CHECK_EQ((uintptr_t)mr->addr, OFFSET);
		CHECK_EQ(mr->length, LENGTH);
		CHECK_OK(close(fd));
		b->window = (struct window){IOVA, mr->rkey};
		CHECK_OK(receive_list(b, 1, &(struct ibv_sge){IOVA + LENGTH - 100, 100, mr->lkey}, 1));
	}
	AT(A) {
		PERFORM(a, SUCCESS, READ, LENGTH);
		CHECK_HOLDS(a, 0, LENGTH, 1);
		fill(a->buffer, LENGTH, 2);
		PERFORM(a, SUCCESS, WRITE, LENGTH - 100);
		PERFORM(a, SUCCESS, SEND, 100);
		PERFORM(a, SUCCESS, FETCH_ADD, 8, .offset = LENGTH, .compare_add = 0);
		CHECK_PATTERN(a->buffer + LENGTH, 8, 2);
		PERFORM(a, REM_ACCESS_ERR, WRITE, 8, .remote_offset = LENGTH - 7);
	}
	AT(B) {
		EXPECT(b, 1, SUCCESS);
		check_uniform(HERE, bytes, OFFSET, 0);
		CHECK_PATTERN(bytes + OFFSET, LENGTH - 100, 2);
		CHECK_PATTERN(bytes + OFFSET + LENGTH - 100, 100, 2);
		check_uniform(HERE, bytes + OFFSET + LENGTH, SIZE - OFFSET - LENGTH, 0);
	}
}

CASE(a_file_that_is_not_mapped_can_be_sent, "local+mlx5")
{
	uint8_t *bytes;

	CONNECT(.size = SIZE);
	int writable = create_buffer(open("buffer", O_RDWR | O_CREAT, 0600), &bytes, 3);
	int fd = open("buffer", O_RDONLY);

	CHECK_OK(munmap(bytes, SIZE));
	CHECK_FAILS(ibv_reg_dmabuf_mr(a->pd, OFFSET, LENGTH, OFFSET, fd, FULL_ACCESS), NULL, EACCES);
	/* As `addr` is the offset, this iova makes it the address. */
	struct ibv_mr *mr = MUST(ibv_reg_dmabuf_mr(a->pd, OFFSET, LENGTH, OFFSET, fd, 0));

	CHECK_OK(close(fd) || unlink("buffer"));
	PERFORM(a, SUCCESS, WRITE, LENGTH, .mr = mr);
	CHECK_HOLDS(b, 0, LENGTH, 3);
	CHECK_OK(ftruncate(writable, 0));
	PERFORM(a, LOC_PROT_ERR, WRITE, LENGTH, .mr = mr);
	CHECK_OK(ibv_dereg_mr(mr));
}

CASE(a_registration_is_checked_as_linux_does, "local+mlx5")
{
	uint8_t *bytes;
	int fd = create_buffer(memfd_create("buffer", 0), &bytes, 1), ends[2];

	listen_in();
	OPEN();
	/* UCX, NCCL and libfabric ask in this way whether the call exists. */
	CHECK_FAILS(ibv_reg_dmabuf_mr(a->pd, 0, 0, 0, -1, 0), NULL, EBADF);
	CHECK_FAILS(ibv_reg_dmabuf_mr(a->pd, 0, 4 * KIB, 0, -1, FULL_ACCESS), NULL, EBADF);
	SAID_LINES(0);
	CHECK_FAILS(ibv_reg_dmabuf_mr(a->pd, 8, KIB, 0, fd, 0), NULL, EINVAL);
	SAID("*ibv_reg_dmabuf_mr failed with EINVAL: the offset and the iova must be equally far*");
	CHECK_FAILS(ibv_reg_dmabuf_mr(a->pd, 0, SIZE + 1, 0, fd, 0), NULL, EINVAL);
	CHECK_FAILS(ibv_reg_dmabuf_mr(a->pd, 8, SIZE_MAX, 8, fd, 0), NULL, EINVAL);
	CHECK_FAILS(ibv_reg_dmabuf_mr(a->pd, 0, 0, 0, fd, 0), NULL, EINVAL);
	CHECK_FAILS(ibv_reg_dmabuf_mr(a->pd, 0, KIB, 0, fd, IBV_ACCESS_REMOTE_WRITE), NULL, EINVAL);
	CHECK_FAILS(ibv_reg_dmabuf_mr(a->pd, 0, KIB, 0, fd, IBV_ACCESS_MW_BIND), NULL, EINVAL);
	CHECK_OK(pipe(ends));
	CHECK_FAILS(ibv_reg_dmabuf_mr(a->pd, 0, KIB, 0, ends[0], 0), NULL, EINVAL);
	CHECK_OK(close(ends[0]));
	CHECK_FAILS(ibv_reg_dmabuf_mr(a->pd, 0, KIB, 0, ends[0], 0), NULL, EBADF);
	CHECK_OK(ibv_dereg_mr(MUST(ibv_reg_dmabuf_mr(a->pd, 0, SIZE, 0, fd, IBV_ACCESS_RELAXED_ORDERING))));
}

CASE(the_default_adapter_has_no_dmabuf, ALONE)
{
	OPEN();
	CHECK_FAILS(ibv_reg_dmabuf_mr(a->pd, 0, 0, 0, -1, 0), NULL, EOPNOTSUPP);
}
