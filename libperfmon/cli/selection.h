/* The options that say which part of a recording to show, for every subcommand that reads one. */
#pragma once

#include "cli/arguments.h"

/* clang-format off */
#define SELECTION_OPTIONS \
	{ "event", required_argument, NULL, 'e' }, \
	{ "midr", required_argument, NULL, OPTION_MIDR }
/* clang-format on */

#define SELECTION_HELP                                                               \
	"  -e, --event NAME      of a recording with several (default: its first)\n" \
	"      --midr HEX        the CPU model of a raw *.spe file, which names its data sources\n"

/* A zeroed selection is everything. */
struct selection {
	const char *event;
	uint64_t midr;
};

/* Takes one of SELECTION_OPTIONS. Returns CLI_CONTINUE or the exit status. */
int selection_take_option(const struct invocation *invocation, int option, const char *value,
			  struct selection *selection);

/* Reads a recording, and accounts what is selected. "-" is standard input. Returns the exit status. */
int selection_load(const struct selection *selection, const char *path, struct profile *profile,
		   struct account *account);
