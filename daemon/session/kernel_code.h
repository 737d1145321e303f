/* Tells workers where BPF programs lie, which /proc/kallsyms gives without sizes. Runs on the router's
 * thread. */
#pragma once

#include "session/courier.h"

/* Replaces what a worker knows with the programs that are loaded now. */
void kernel_code_send_all(struct courier *courier, uint32_t worker);

/* Passes a change on to every worker. */
void kernel_code_send_change(struct courier *courier, const struct item_kernel_code *code);
