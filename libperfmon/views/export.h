/* The formats that a profile can be exported in. Each is one file and one row of `export_formats`. */
#pragma once

#include "profile/account.h"
#include "profile/output_file.h"

struct export_format {
	const char *name;
	const char *summary;
	int (*write)(const struct profile *profile, const struct account *account, struct output_file *file,
		     struct error *error);
};

extern const struct export_format export_folded;

/* Ends in NULL. */
extern const struct export_format *const export_formats[];
