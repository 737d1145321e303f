#include "worker/snapshot.h"

#include <inttypes.h>
#include <seccomp.h>
#include <stdio.h>

#include "base/arithmetic.h"
#include "worker/emit.h"

static const struct {
	const char *state;
	const char *wait;
} state_names[] = {
	[CAPTURE_RUNNING] = { "running", NULL },
	[CAPTURE_RUNNABLE] = { "runnable", NULL },
	[CAPTURE_SLEEPING] = { "blocked", "sleep" },
	[CAPTURE_UNINTERRUPTIBLE] = { "blocked", "uninterruptible" },
	[CAPTURE_STOPPED] = { "blocked", "stopped" },
	[CAPTURE_IDLE] = { "blocked", "idle" },
};

/* A state and a stack are kept as a pair, and a pair with a stack is never given up for one without. */
void snapshot_add(struct roster_thread *thread, const struct capture *capture, int32_t stack)
{
	struct place *place = &thread->place;
	const bool is_sample = capture->kind == CAPTURE_SAMPLE;
	const bool had_stack = place->is_known && place->stack >= 0;

	if (had_stack && stack < 0) {
		thread->awaits_sample |= !is_sample;
		return;
	}
	/* What a pass saw stands against later samples: with the target suspended, it is the consistent
	 * picture. */
	if (had_stack && (is_sample ? !thread->awaits_sample : capture->time_ns < place->seen_ns))
		return;

	const bool is_same = place->is_known && (capture->flags & CAPTURE_SAME_STACK);
	thread->awaits_sample = is_sample;
	*place = (struct place){
		.seen_ns = is_sample ? 0 : capture->time_ns,
		.stack = stack,
		.syscall = is_same ? place->syscall : capture->syscall,
		.state = is_sample ? CAPTURE_RUNNING : capture->state,
		.is_known = true,
	};
	if (capture->flags & CAPTURE_COMPAT)
		place->syscall = -1;
}

static void write_frame(const struct call_tree_frame *frame, struct buffer *output)
{
	const char *function = frame->function ? frame->function : "[unknown]";
	char location[320];

	if (!frame->function && frame->module_path && !frame->is_kernel) {
		snprintf(location, sizeof(location), "%.255s+0x%" PRIx64, basename(frame->module_path),
			 frame->offset);
		function = location;
	}

	emit_separator(output);
	buffer_append_text(output, "{");
	emit_string_member(output, "function", function);
	emit_string_member(output, "module", frame->module_path ? frame->module_path : "");
	if (frame->file)
		emit_string_member(output, "file", frame->file);
	if (frame->line != 0)
		emit_integer_member(output, "line", frame->line);
	if (frame->is_inlined)
		buffer_append_text(output, ",\"inlined\":true");
	buffer_append_text(output, frame->is_kernel ? ",\"kernel\":true}" : ",\"kernel\":false}");
}

static void write_wait(const struct place *place, struct buffer *output)
{
	AUTO(free) char *call = NULL;

	if (place->syscall >= 0)
		call = seccomp_syscall_resolve_num_arch(SCMP_ARCH_NATIVE, place->syscall);

	emit_key(output, "wait");
	buffer_append_text(output, "{");
	emit_string_member(output, "kind", state_names[place->state].wait);
	if (call)
		emit_string_member(output, "syscall", call);
	buffer_append_text(output, "}");
}

static void write_thread(const struct roster_thread *thread, const struct call_tree *tree,
			 struct buffer *output)
{
	const struct place *place = &thread->place;
	int32_t node = place->stack;

	emit_separator(output);
	buffer_append_text(output, "{");
	emit_integer_member(output, "pid", thread->process->source->pid);
	emit_integer_member(output, "tid", thread->tid);
	emit_string_member(output, "process", thread->process->source->name);
	emit_string_member(output, "name", thread->name);
	emit_string_member(output, "state", state_names[place->state].state);

	buffer_append_text(output, ",\"frames\":[");
	while (node >= 0 && output->size < SNAPSHOT_MAX_BYTES) {
		struct call_tree_frame frame;

		node = call_tree_get(tree, node, &frame);
		write_frame(&frame, output);
	}
	buffer_append_text(output, node == STACK_EMPTY ? "],\"truncated\":false" : "],\"truncated\":true");

	if (state_names[place->state].wait)
		write_wait(place, output);
	buffer_append_text(output, "}");
}

static void write_process(const struct roster_process *process, struct buffer *output)
{
	emit_separator(output);
	buffer_append_text(output, "{");
	emit_integer_member(output, "id", process->id);
	emit_integer_member(output, "pid", process->source->pid);
	emit_integer_member(output, "uid", process->source->uid);
	emit_string_member(output, "name", process->source->name);
	roster_emit_details(output, process->source);
	buffer_append_text(output, "}");
}

static int compare_threads(const void *left, const void *right)
{
	const struct roster_thread *a = *(const struct roster_thread *const *)left;
	const struct roster_thread *b = *(const struct roster_thread *const *)right;
	int order = compare_u64(a->process->source->pid, b->process->source->pid);

	return order != 0 ? order : compare_u64(a->tid, b->tid);
}

void snapshot_write(const struct roster *roster, const struct call_tree *tree, struct output_counts *counts,
		    struct buffer *output)
{
	VECTOR(const struct roster_thread *) threads = { 0 };

	ID_MAP_FOREACH(process_entry, &roster->processes) {
		const struct roster_process *process = process_entry->pointer;

		ID_MAP_FOREACH(entry, &process->threads) {
			const struct roster_thread *thread = entry->pointer;

			if (!thread->has_ended && VECTOR_PUSH(&threads, thread) < 0)
				output->failed = true;
		}
	}
	VECTOR_SORT(&threads, compare_threads);

	buffer_append_text(output, "{\"threads\":[");
	VECTOR_FOREACH(thread, &threads) {
		if (output->size < SNAPSHOT_MAX_BYTES)
			write_thread(*thread, tree, output);
		else
			counts->overflow++;
	}
	buffer_append_text(output, "],\"processes\":[");
	VECTOR_FOREACH(thread, &threads)
		if ((thread == threads.items || thread[-1]->process != (*thread)->process) &&
		    output->size < SNAPSHOT_MAX_BYTES)
			write_process((*thread)->process, output);
	buffer_append_text(output, "],\"deadlocks\":[]}");
	VECTOR_DEINIT(&threads);
}
