/* The tables that travel as columns of integers. */
#include <inttypes.h>
#include <stdio.h>

#include "base/arithmetic.h"
#include "profile/chunk_tables.h"

#define MAX_COLUMNS 6

struct column {
	const char *name;
	int64_t low;
	int64_t high;
	bool optional; /* all `low` if absent */
};

typedef int (*row_adder)(struct chunk_reader *reader, const int64_t *row);

static int64_t last_index(size_t count)
{
	return (int64_t)count - 1;
}

/* Returns 1 with a row, 0 after the last, or -EBADMSG. */
static int read_row(struct chunk_reader *reader, const struct column *columns, struct json_scan *scans,
		    size_t count, int64_t *row)
{
	int found = 0;

	for (size_t i = 0; i < count; i++) {
		const struct column *column = &columns[i];
		int r = scans[i].rest.at ? json_scan_integer(&scans[i], &row[i]) : found;

		if (r < 0)
			return chunk_malformed(reader, "\"%s\" is not a list of integers", column->name);
		if (i > 0 && r != found)
			return chunk_malformed(reader, "\"%s\" and \"%s\" differ in length", columns[0].name,
					       column->name);
		if (r > 0 && (row[i] < column->low || row[i] > column->high))
			return chunk_malformed(reader, "%s %" PRId64 " is out of range", column->name,
					       row[i]);
		found = r;
	}
	return found;
}

static int read_columns(struct chunk_reader *reader, struct json_slice table, const struct column *columns,
			size_t count, row_adder add)
{
	const char *names[MAX_COLUMNS] = { 0 };
	struct json_slice values[MAX_COLUMNS];
	struct json_scan scans[MAX_COLUMNS] = { 0 };
	int64_t row[MAX_COLUMNS] = { 0 };

	for (size_t i = 0; i < count; i++)
		names[i] = columns[i].name;
	int r = json_slice_members(table, names, count, values);
	if (r < 0)
		return r;

	for (size_t i = 0; i < count; i++) {
		row[i] = columns[i].low;
		if (columns[i].optional && !json_slice_present(values[i]))
			continue;
		if (json_scan_array(values[i], &scans[i]) < 0)
			return chunk_malformed(reader, "\"%s\" is missing or not a list", names[i]);
	}
	while ((r = read_row(reader, columns, scans, count, row)) > 0) {
		r = add(reader, row);
		if (r < 0)
			return r;
	}
	return r;
}

static int add_node(struct chunk_reader *reader, const int64_t *row)
{
	struct profile *profile = reader->profile;
	struct profile_node node = { .parent = (int32_t)row[0], .frame = (uint32_t)row[1], .depth = 1 };

	if (node.parent > last_index(profile->nodes.count))
		return chunk_malformed(reader, "the parent of node %zu is not an earlier node",
				       profile->nodes.count);
	if (node.parent >= 0)
		node.depth += profile->nodes.items[node.parent].depth;
	if (node.depth > PROFILE_MAX_STACK_DEPTH)
		return chunk_malformed(reader, "a stack is deeper than %d frames", PROFILE_MAX_STACK_DEPTH);

	node.truncated = profile_stack_truncated(profile, node.parent);
	return VECTOR_PUSH(&profile->nodes, node);
}

int chunk_read_stacks(struct chunk_reader *reader, struct json_slice table)
{
	const struct column columns[] = {
		{ "parent", PROFILE_STACK_TRUNCATED, INT32_MAX, false },
		{ "frame", 0, last_index(reader->profile->frames.count), false },
	};

	return read_columns(reader, table, columns, ARRAY_LENGTH(columns), add_node);
}

/* An event can come a moment before the recording's start. */
static uint64_t since_start(int64_t time_ns)
{
	return time_ns > 0 ? (uint64_t)time_ns : 0;
}

static int add_sample(struct chunk_reader *reader, const int64_t *row)
{
	const struct profile_sample sample = {
		.thread = (uint32_t)row[0],
		.time_ns = since_start(row[1]),
		.stack = (int32_t)row[2],
		.weight = (uint64_t)row[3],
		.cpu = (int32_t)row[4],
		.event = (uint32_t)row[5],
	};

	struct profile_event *event = &reader->profile->events.items[sample.event];
	event->samples++;
	event->weight = saturating_add(event->weight, sample.weight);
	return VECTOR_PUSH(&reader->profile->samples, sample);
}

int chunk_read_samples(struct chunk_reader *reader, struct json_slice table)
{
	const struct profile *profile = reader->profile;
	const struct column columns[] = {
		{ "thread", 0, last_index(profile->threads.count), false },
		{ "timeNs", -PROFILE_MAX_TIME_NS, PROFILE_MAX_TIME_NS, false },
		{ "stack", PROFILE_STACK_UNSAMPLED, last_index(profile->nodes.count), false },
		{ "weight", 0, PROFILE_MAX_TIME_NS, false },
		{ "cpu", -1, INT32_MAX, false },
		{ "event", 0, last_index(profile->events.count), true },
	};

	return read_columns(reader, table, columns, ARRAY_LENGTH(columns), add_sample);
}

static int add_span(struct chunk_reader *reader, const int64_t *row)
{
	const struct profile_span span = {
		.thread = (uint32_t)row[0],
		.start_ns = since_start(row[1]),
		.state = (enum profile_state)row[2],
		.stack = (int32_t)row[3],
		.arrival = (uint32_t)reader->profile->spans.count,
		.wait = (uint32_t)row[4],
	};

	return VECTOR_PUSH(&reader->profile->spans, span);
}

int chunk_read_spans(struct chunk_reader *reader, struct json_slice table)
{
	const struct column columns[] = {
		{ "thread", 0, last_index(reader->profile->threads.count), false },
		{ "startNs", -PROFILE_MAX_TIME_NS, PROFILE_MAX_TIME_NS, false },
		{ "state", PROFILE_RUNNING, PROFILE_ENDED, false },
		{ "stack", PROFILE_STACK_UNSAMPLED, last_index(reader->profile->nodes.count), false },
		{ "wait", -1, last_index(reader->profile->waits.count), true },
	};

	return read_columns(reader, table, columns, ARRAY_LENGTH(columns), add_span);
}

static int add_owner(struct chunk_reader *reader, const int64_t *row)
{
	const struct profile_owner owner = {
		.wait = (uint32_t)row[0],
		.start_ns = since_start(row[1]),
		.thread = (uint32_t)row[2],
		.tid = (int32_t)row[3],
	};

	return VECTOR_PUSH(&reader->profile->owners, owner);
}

int chunk_read_owners(struct chunk_reader *reader, struct json_slice table)
{
	const struct column columns[] = {
		{ "wait", 0, last_index(reader->profile->waits.count), false },
		{ "startNs", -PROFILE_MAX_TIME_NS, PROFILE_MAX_TIME_NS, false },
		{ "thread", -1, last_index(reader->profile->threads.count), false },
		{ "tid", 0, INT32_MAX, false },
	};

	return read_columns(reader, table, columns, ARRAY_LENGTH(columns), add_owner);
}

static int add_times(struct chunk_reader *reader, const int64_t *row)
{
	const struct profile_times times = {
		.thread = (uint32_t)row[0],
		.time_ns = since_start(row[1]),
		.running_ns = (uint64_t)row[2],
		.runnable_ns = (uint64_t)row[3],
	};

	return VECTOR_PUSH(&reader->profile->times, times);
}

int chunk_read_times(struct chunk_reader *reader, struct json_slice table)
{
	const struct column columns[] = {
		{ "thread", 0, last_index(reader->profile->threads.count), false },
		{ "timeNs", -PROFILE_MAX_TIME_NS, PROFILE_MAX_TIME_NS, false },
		{ "runningNs", 0, PROFILE_MAX_TIME_NS, false },
		{ "runnableNs", 0, PROFILE_MAX_TIME_NS, false },
	};

	return read_columns(reader, table, columns, ARRAY_LENGTH(columns), add_times);
}
