/* The letters after an event, and which flags its source takes. */
#include <string.h>

#include "pmu/event_internal.h"

/* Only h and H differ by case. S asks perf to read a group at each sample, which is always done here. */
#define MODIFIERS "uUkKhHgGiIpPsS"
#define MAX_PRECISION 3

bool event_are_modifiers(const char *letters)
{
	return *letters && letters[strspn(letters, MODIFIERS)] == '\0';
}

int event_apply_modifiers(struct event *event, const char *letters, struct error *error)
{
	struct perf_event_attr *attr = &event->attr;
	unsigned precision = attr->precise_ip;

	if (!event_are_modifiers(letters))
		return error_set(error, -EINVAL, ERROR_UNKNOWN_ATTRIBUTE,
				 "the modifiers are u, k, h, G, H, I, p and S",
				 "\"%s\" are not modifiers, in %s", letters, event->name);

	/* A group's modifiers add to what a member's have chosen. */
	if (strpbrk(letters, "uUkKh")) {
		const bool chosen = attr->exclude_user || attr->exclude_kernel || attr->exclude_hv;

		attr->exclude_user = !strpbrk(letters, "uU") && (!chosen || attr->exclude_user);
		attr->exclude_kernel = !strpbrk(letters, "kK") && (!chosen || attr->exclude_kernel);
		attr->exclude_hv = !strchr(letters, 'h') && (!chosen || attr->exclude_hv);
	}
	if (strpbrk(letters, "gGH")) {
		const bool chosen = attr->exclude_guest || attr->exclude_host;

		attr->exclude_guest = !strpbrk(letters, "gG") && (!chosen || attr->exclude_guest);
		attr->exclude_host = !strchr(letters, 'H') && (!chosen || attr->exclude_host);
	}
	if (strpbrk(letters, "iI"))
		attr->exclude_idle = true;

	for (; *letters; letters++)
		precision += *letters == 'p' || *letters == 'P';
	if (precision > MAX_PRECISION)
		return error_set(error, -ERANGE, ERROR_VALUE_TOO_WIDE, "write p, pp or ppp",
				 "%s asks for more precision than there is", event->name);
	attr->precise_ip = precision & MAX_PRECISION;

	if (attr->precise_ip || attr->exclude_host)
		event->vetted = false;
	return 0;
}

int event_check_sampling(const struct event *event, struct error *error)
{
	if (!event->source->counts_only)
		return 0;
	return error_set(
		error, -EINVAL, ERROR_CANNOT_SAMPLE, "count it with stat, without a period or a precision",
		"%s cannot be sampled: the source %s can only be read", event->name, event->source->name);
}

int event_check_flags(const struct event *event, struct error *error)
{
	const struct perf_event_attr *attr = &event->attr;

	if (event->source->counts_only && (attr->exclude_user || attr->exclude_kernel || attr->exclude_hv ||
					   attr->exclude_idle || attr->exclude_host || attr->exclude_guest))
		return error_set(error, -EINVAL, ERROR_CANNOT_EXCLUDE, "leave out the modifiers",
				 "%s cannot exclude anything: the source %s does not tell user, kernel and "
				 "guest apart",
				 event->name, event->source->name);
	return attr->sample_period || attr->precise_ip ? event_check_sampling(event, error) : 0;
}
