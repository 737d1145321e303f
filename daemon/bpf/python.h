/*
 * What is known of CPython's memory, and the frames that a capture carries of it. Included by both
 * kernel-side and user-side code.
 */
#pragma once

#include <linux/types.h>

/* The layout of CPython 3.11 on 64-bit machines, in bytes. A test compiles it against Python's headers. */
enum python_layout {
	PYTHON_OBJECT_REFERENCES = 0,
	PYTHON_OBJECT_TYPE = 8,
	PYTHON_OBJECT_LENGTH = 16, /* of a string, of bytes, or of code in instructions */
	PYTHON_TYPE_BASIC_SIZE = 32,

	PYTHON_THREAD_ACTIVATION = 56,
	PYTHON_THREAD_ID = 152,

	/* An activation is one call of the interpreter's loop, and lies on the native stack. */
	PYTHON_ACTIVATION_FRAME = 8,
	PYTHON_ACTIVATION_PREVIOUS = 16,

	PYTHON_FRAME_CODE = 32,
	PYTHON_FRAME_PREVIOUS = 48,
	PYTHON_FRAME_INSTRUCTION = 56,
	PYTHON_FRAME_IS_ENTRY = 68,
	PYTHON_FRAME_BYTES = 72,

	PYTHON_CODE_FIRST_LINE = 72,
	PYTHON_CODE_FILE = 112,
	PYTHON_CODE_NAME = 128,
	PYTHON_CODE_LINES = 136,
	/* Also the basic size of the code type, which differs in each version. */
	PYTHON_CODE_INSTRUCTIONS = 184,
	PYTHON_INSTRUCTION_BYTES = 2,

	PYTHON_BYTES_DATA = 32,
	PYTHON_STRING_STATE = 32,
	PYTHON_STRING_ASCII_DATA = 48,
	PYTHON_STRING_COMPACT_DATA = 72,

	/* In a string's state. */
	PYTHON_STATE_WIDTH_SHIFT = 2,
	PYTHON_STATE_WIDTH_MASK = 7,
	PYTHON_STATE_COMPACT = 1 << 5,
	PYTHON_STATE_ASCII = 1 << 6,
};

#define PYTHON_MAX_FRAMES 1024
#define PYTHON_MAX_TEXT_BYTES 1024
#define PYTHON_MAX_LINES_BYTES 4096

/* The kernel side's working memory, which follows a capture's room. */
#define PYTHON_WALK_BYTES 2048

enum python_frame_flag {
	PYTHON_FRAME_ENTRY = 1 << 0,      /* the outermost of its activation */
	PYTHON_FRAME_KNOWN_CODE = 1 << 1, /* an earlier frame of this capture has told of its code */
	PYTHON_FRAME_KNOWN_FILE = 1 << 2, /* the same of its file */
	PYTHON_FRAME_FREED = 1 << 3,      /* it has returned, and its code is being freed */
};

/*
 * Followed by the function's name, the file's name and the line table, each padded to 8 bytes. A part that
 * could not be read is empty. Addresses stand for objects only within one capture, whose frames keep them
 * alive.
 */
struct python_frame {
	__u64 activation;
	__u64 code;
	__u64 file;
	__s32 instruction; /* its index; -1 before the first */
	__s32 first_line;
	__u16 name_bytes;
	__u16 file_bytes;
	__u16 lines_bytes;
	__u8 widths; /* bytes a character: the name's, and the file's times 16 */
	__u8 flags;  /* enum python_frame_flag */
};
