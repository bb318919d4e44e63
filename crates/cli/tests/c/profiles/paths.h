/* Connecting ends by a port and a GID index of the case's choice. */
#pragma once

#include "said.h"

struct source {
	uint8_t port, gid_index;
};

/* Gives the end that source's LID and GID, for the other end to read. */
void end_choose(struct end *, struct source);
/* What `ibv_modify_qp` returns for the step into this state. */
int end_step(struct end *, struct source, enum ibv_qp_state);
/* Takes both QPs from any state to RTS. It takes steps on both sides. */
void connect_by(struct source of_a, struct source of_b);

/* The first line of a file, or null if it cannot be read. */
const char *line_of(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Runs a case of this program in a run with these options, and checks that it passes. */
void passes_under(const char *options, const char *name, const char *peer);

/* A shell line that succeeds if rping moves data. The client's tries outlast the server's start. */
#define RPING "timeout 30 rping -s -C 1 & for try in $(seq 50); do rping -c -a 127.0.0.1 -C 1 -V && break; done; wait $!"
