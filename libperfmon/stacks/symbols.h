/*
 * The function symbols of an ELF file, from .symtab and .dynsym. Names point into the Elf, which must
 * outlive the table. A zeroed table is empty. One thread at a time may use it.
 */
#pragma once

#include <gelf.h>
#include <stdbool.h>

#include "base/vector.h"

/* A larger section is left unread. */
#define ELF_MAX_SECTION_BYTES (UINT64_C(1) << 30)

struct symbol {
	uint64_t start;
	const char *name; /* as in the file: mangled, and perhaps with a version */
	uint32_t size;    /* 0 in some assembly code */
	bool is_local;
	bool is_weak;
	bool is_old_version;
};

struct symbols {
	VECTOR(struct symbol) sorted;
};

/* Takes what it can from a damaged file. */
void symbols_init(struct symbols *symbols, Elf *elf);
void symbols_deinit(struct symbols *symbols);

/*
 * The symbol that covers `address`; among aliases, the one that programs call. One without a size covers
 * only its own address. NULL if there is none.
 */
const struct symbol *symbols_find(const struct symbols *symbols, uint64_t address);
