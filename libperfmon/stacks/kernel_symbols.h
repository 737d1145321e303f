/*
 * The kernel's function names, from /proc/kallsyms. The kernel is slow to produce that file, so it is read
 * only as far as each address needs. One thread at a time may use a table.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/cleanup.h"

struct kernel_symbols;

/* Takes `fd`, even on failure. */
int kernel_symbols_new(int fd, struct kernel_symbols **ret);
void kernel_symbols_free(struct kernel_symbols *symbols);
DEFINE_AUTO(struct kernel_symbols *, kernel_symbols_free)

/* Reads a little more of the core kernel's names, for a caller with time to spare. False once all are in. */
bool kernel_symbols_read_ahead(struct kernel_symbols *symbols);

/* Valid until the next call on the table. NULL if no function is known there, or addresses are hidden. */
const char *kernel_symbols_find(struct kernel_symbols *symbols, uint64_t address);
