#include "pmu/event_catalog.h"

#include <stdio.h>

#include "pmu/event.h"
#include "pmu/tracefs.h"

static int walk_sysfs(const struct source *source, struct event_visitor visitor)
{
	VECTOR_FOREACH(event, &source->events) {
		char name[EVENT_NAME_BYTES];

		snprintf(name, sizeof(name), "%s/%s/", source->name, event->name);
		const struct listed_event listed = {
			.name = name, .source = source, .unit = event->unit, .in_sysfs = event
		};
		int r = visitor.visit(&listed, visitor.userdata);
		if (r < 0)
			return r;
	}
	return 0;
}

static int walk_tracepoints(struct sources *sources, const struct source *source,
			    struct event_visitor visitor)
{
	const struct name_list *tracepoints;

	/* Out of reach, they cannot be used either. */
	if (tracefs_check(sources_tracefs(sources), NULL) < 0)
		return 0;

	int r = tracefs_list(sources_tracefs(sources), &tracepoints);
	for (size_t i = 0; r >= 0 && i < tracepoints->names.count; i++)
		r = visitor.visit(
			&(struct listed_event){ .name = tracepoints->names.items[i], .source = source },
			visitor.userdata);
	return r;
}

static int walk_source(struct sources *sources, const struct source *source, struct event_visitor visitor)
{
	if (source->kind == SOURCE_TRACEPOINT)
		return walk_tracepoints(sources, source, visitor);

	int r = event_walk_generic(source, visitor) ?: walk_sysfs(source, visitor);
	return r ?: event_walk_pfm(sources, source, visitor);
}

int event_catalog_walk(struct sources *sources, const struct source *only, struct event_visitor visitor)
{
	SOURCES_FOREACH(source, sources) {
		if (only && source != only)
			continue;

		int r = walk_source(sources, source, visitor);
		if (r < 0)
			return r;
	}
	return 0;
}
