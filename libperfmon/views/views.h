/* The reports. Each appends to `out`, whose `failed` then says whether memory ran out. */
#pragma once

#include "profile/account.h"
#include "views/text.h"

static inline enum text_color view_state_color(enum profile_state state)
{
	return state == PROFILE_RUNNING ? TEXT_GREEN : state == PROFILE_RUNNABLE ? TEXT_YELLOW : TEXT_BLUE;
}

/* One screen: the verdict, threads grouped by name, where their time went, and the quality. */
void view_summary(struct buffer *out, const struct profile *profile, const struct account *account,
		  const struct text_style *style);

void view_report_json(struct buffer *out, const struct profile *profile, const struct account *account);

/* What those two show of an SPE profile: the whole screen, and the value of the member "spe". */
void view_spe_summary(struct buffer *out, const struct profile *profile, const struct text_style *style);
void view_spe_json(struct buffer *out, const struct profile *profile);

/* The quality line, then a line for each thing that is missing. `elapsed_ns` is 0 for a snapshot. */
void view_quality(struct buffer *out, const json_t *quality, uint64_t elapsed_ns,
		  const struct text_style *style);

/* These two take the daemon's reply to Stacks and to ListSessions. */
void view_stacks(struct buffer *out, const json_t *reply, const struct text_style *style);
void view_sessions(struct buffer *out, const json_t *reply, const struct text_style *style);
