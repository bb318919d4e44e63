/* Sending MADs on a one-switch fabric, where adapter n is on the switch's port n + 1. */
#pragma once

#include <infiniband/umad.h>
#include <infiniband/umad_sa.h>
#include <infiniband/umad_sm.h>

#include "work.h"

enum { MAD_SIZE = 256, DIRECTED = 0x81, PERMISSIVE_LID = 0xffff, FOREVER = PATIENCE_SECONDS * 1000 };

struct mad {
	uint8_t umad[sizeof(struct ib_user_mad)] __attribute__((aligned(8)));
	union {
		struct umad_hdr header;
		struct umad_smp smp;
		struct umad_sa_packet sa;
		uint8_t bytes[8 * KIB];
	};
};

struct agent {
	int port, id;
};

/* It takes the requests with `method`, unless that is zero. */
struct agent open_agent(const char *adapter, int class, int rmpp_version, int method);
void address(struct mad *, int lid, int class, int method, int attribute, uint32_t modifier);
/* Returns the length of the next message. */
int take(struct agent, struct mad *);
/* Sends a request from soft0, and returns the length of the answer that replaces it. */
int ask(struct mad *);
/* An SMP to soft0 itself, or with one hop to the switch. `data` has 64 bytes, and gets the answer. */
void smp(int hops, int method, int attribute, uint32_t modifier, uint8_t *data);
