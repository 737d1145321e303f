/* The answer to Stacks: the best stack that each thread of a roster has shown. Keeps its state there. */
#pragma once

#include "worker/call_tree.h"
#include "worker/roster.h"

/* Past this much text, the remaining threads are left out and counted. */
#define SNAPSHOT_MAX_BYTES (160 << 20)

/* `stack` is the capture's node, or a STACK_ value. */
void snapshot_add(struct roster_thread *thread, const struct capture *capture, int32_t stack);

/* Appends an object with the live threads, by pid and tid. */
void snapshot_write(const struct roster *roster, const struct call_tree *tree, struct output_counts *counts,
		    struct buffer *output);
