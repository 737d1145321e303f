#include "views/views.h"

void view_summary(struct buffer *out, const struct profile *profile, const struct account *account,
		  const struct text_style *style)
{
	buffer_printf(out, "%zu threads\n", account->thread_count);
	view_quality(out, profile->quality, profile->elapsed_ns, style);
}
