/* The formats that a profile can be exported in. Each is one file and one row of `export_formats`. */
#pragma once

#include "profile/account.h"
#include "profile/output_file.h"

struct export_format {
	const char *name;
	const char *summary;
	int (*write)(const struct profile *profile, const struct account *account, struct output_file *file,
		     struct error *error);

	/* In place of `write`, for a format that takes SPE records as they are read, and then judges their
	 * number. */
	void (*append_spe_record)(struct buffer *out, const struct spe_record *record,
				  const struct spe_origin *origin);
	int (*check_streamed)(const struct profile *profile, uint64_t records, struct error *error);

	/* In place of `write` for an SPE profile, given all that `append_spe_record` has made. It may reorder
	 * that. */
	int (*write_spe)(const struct profile *profile, struct buffer *records, struct output_file *file,
			 struct error *error);
};

extern const struct export_format export_folded;
extern const struct export_format export_html;
extern const struct export_format export_svg;
extern const struct export_format export_perf_data;
extern const struct export_format export_spe_records;

/* Fails, saying why, if an SPE profile yielded no single records or the profile is of another kind. */
int export_check_spe_records(const struct profile *profile, uint64_t streamed, struct error *error);

/* Ends in NULL. */
extern const struct export_format *const export_formats[];
