/*
 * libdw reads this section only together with all other debug data, which can be gigabytes. So it is given a
 * small file whose .eh_frame is this section: the two formats differ only in how an entry names its CIE.
 */
#include "stacks/debug_frame.h"

#include <stdlib.h>

#include "base/cursor.h"
#include "stacks/sections.h"

#define SECTION_NAMES "\0.eh_frame"
#define CIE_MARK UINT32_MAX

struct image {
	Elf64_Ehdr header;
	Elf64_Shdr sections[3];
	char names[16];
	uint8_t entries[];
};

/* Returns how many bytes hold whole entries. */
static size_t make_pointers_relative(uint8_t *entries, size_t size)
{
	struct cursor cursor = cursor_over(entries, size);

	for (;;) {
		const size_t start = size - cursor.left;
		const uint32_t length = cursor_u32(&cursor);
		uint32_t pointer;

		if (length < sizeof(pointer) || !cursor_take(&cursor, length))
			return start;

		const size_t place = start + sizeof(length);
		memcpy(&pointer, entries + place, sizeof(pointer));
		pointer = pointer == CIE_MARK ? 0 : (uint32_t)place - pointer;
		memcpy(entries + place, &pointer, sizeof(pointer));
	}
}

static Elf_Data *read_section(Elf *elf)
{
	GElf_Shdr header;
	GElf_Chdr compression;
	Elf_Scn *section = section_named(elf, ".debug_frame", &header);

	if (section && (header.sh_flags & SHF_COMPRESSED) &&
	    (header.sh_size > ELF_MAX_SECTION_BYTES || !gelf_getchdr(section, &compression) ||
	     compression.ch_size > ELF_MAX_SECTION_BYTES || elf_compress(section, 0, 0) < 0))
		return NULL;
	return section_data(section);
}

void debug_frame_init(struct debug_frame *frame, Elf *elf)
{
	const Elf_Data *data = read_section(elf);
	const Elf64_Ehdr *original = elf64_getehdr(elf);
	struct image *image = data && original ? calloc(1, sizeof(*image) + data->d_size) : NULL;
	if (!image)
		return;

	image->header = *original;
	image->header.e_phoff = image->header.e_phnum = 0;
	image->header.e_shoff = offsetof(struct image, sections);
	image->header.e_shentsize = sizeof(Elf64_Shdr);
	image->header.e_shnum = 3;
	image->header.e_shstrndx = 1;
	memcpy(image->names, SECTION_NAMES, sizeof(SECTION_NAMES));
	memcpy(image->entries, data->d_buf, data->d_size);
	image->sections[1] = (Elf64_Shdr){ .sh_type = SHT_STRTAB,
					   .sh_offset = offsetof(struct image, names),
					   .sh_size = sizeof(SECTION_NAMES) };
	image->sections[2] = (Elf64_Shdr){ .sh_name = 1,
					   .sh_type = SHT_PROGBITS,
					   .sh_offset = offsetof(struct image, entries),
					   .sh_size = make_pointers_relative(image->entries, data->d_size) };

	frame->image = image;
	frame->elf = elf_memory(frame->image, sizeof(*image) + data->d_size);
	frame->cfi = frame->elf ? dwarf_getcfi_elf(frame->elf) : NULL;
}

void debug_frame_deinit(struct debug_frame *frame)
{
	if (frame->cfi)
		dwarf_cfi_end(frame->cfi);
	elf_end(frame->elf);
	free(frame->image);
}
