/* An aligned 8-byte word is never torn, while the target's processor uses it. */
#include <string.h>

#include "work.h"

enum { SIZE = 128 * KIB, ROUNDS = 1500 };

/* Each has a word at its start, in its middle and at its end; some also have bytes around those. */
static const struct {
	size_t offset, length;
} shapes[] = {{64, 8}, {64, 16}, {61, 14}, {64, 24}, {59, 37}, {8, 200},
	      {3, 1021}, {4088, 8}, {4072, 16}, {4096, 4096}, {64, 70000}};

static void check_whole(uint64_t word)
{
	if (word && ~word)
		fail(HERE, "a word holds %#jx", (uintmax_t)word);
}

static void use_words(enum ibv_wr_opcode opcode)
{
	CONNECT(.size = SIZE);
	for (size_t i = 0; i < COUNT(shapes); i++) {
		size_t offset = shapes[i].offset, length = shapes[i].length;
		size_t first = (offset + 7) / 8, last = (offset + length) / 8 - 1;
		size_t watched[] = {first, (first + last) / 2, last};
		_Atomic bool *done = shared(sizeof *done);

		AT(B) memset(b->buffer, 0, SIZE);
		/* The local buffer is aligned differently, as it may be. */
		for (int round = 0; here(A) && round < ROUNDS; round++) {
			memset(a->buffer + 3, round % 2 ? 0xff : 0, length);
			PERFORM(a, SUCCESS, opcode, length, .offset = 3, .remote_offset = offset);
			for (size_t at = 0; at < COUNT(watched); at++) {
				uint64_t word;

				memcpy(&word, a->buffer + 3 + 8 * watched[at] - offset, sizeof word);
				check_whole(word);
			}
		}
		if (here(A))
			*done = true;
		for (uint64_t value = 0; !*done; value = ~value)
			for (size_t at = 0; at < COUNT(watched); at++) {
				uint64_t *word = (uint64_t *)b->buffer + watched[at];

				if (opcode == READ)
					__atomic_store_n(word, value, __ATOMIC_RELAXED);
				else
					check_whole(__atomic_load_n(word, __ATOMIC_RELAXED));
			}
		meet();
	}
}

#define RACING "asleep+exclusive asleep+seccomp+undumpable+exclusive asleep+wire+exclusive" NATIVE

CASE(write_tears_no_word, RACING) { use_words(WRITE); }
CASE(read_tears_no_word, RACING) { use_words(READ); }
