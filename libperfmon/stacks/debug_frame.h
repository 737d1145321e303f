/* The unwind rules in a file's .debug_frame section. One thread at a time may use them. */
#pragma once

#include <elfutils/libdw.h>

/* A zeroed one has no rules. */
struct debug_frame {
	Dwarf_CFI *cfi;
	Elf *elf;
	void *image;
};

/* Leaves `cfi` NULL if there is no such section, or it cannot be read. */
void debug_frame_init(struct debug_frame *frame, Elf *elf);
void debug_frame_deinit(struct debug_frame *frame);
