#include "cli/recorder.h"

#include <libperfmon/recording.h>
#include <signal.h>
#include <string.h>

#include "base/clock.h"
#include "cli/child.h"
#include "cli/interrupt.h"
#include "cli/jvm_map.h"
#include "cli/link.h"
#include "cli/progress.h"
#include "profile/chunk.h"
#include "views/views.h"

/* The line that names the file. */
#define ROWS_AFTER_REPORT 1

struct recorder {
	struct link link;
	struct child child;
	struct perfmon_session *session;
	struct perfmon_writer *writer;
	struct progress progress;
	bool asks_jvms;
	struct jvm_map_schedule jvm_schedule;
	struct profile profile;
	struct error
		unreadable; /* named if the profile could not take a chunk; the file still gets them all */
};

static void recorder_disconnect(struct recorder *recorder)
{
	perfmon_session_free(MOVE(recorder->session));
	link_close(&recorder->link);
}

static void recorder_deinit(struct recorder *recorder)
{
	child_deinit(&recorder->child);
	recorder_disconnect(recorder);
	perfmon_writer_free(recorder->writer);
	profile_deinit(&recorder->profile);
}
DEFINE_AUTO_VALUE(struct recorder, recorder_deinit)

static int start(struct recorder *recorder, struct perfmon_session_options options, char **command)
{
	struct perfmon_error *error = NULL;
	uint32_t pid = 0;

	if (command) {
		if (child_fork(&recorder->child, command, recorder->link.private_pid) != EXIT_SUCCESS)
			return EXIT_FAILURE;
		pid = (uint32_t)recorder->child.pid;
		options.target = PERFMON_TARGET_PROCESSES;
		options.ids = &pid;
		options.id_count = 1;
		options.flags |= PERFMON_SESSION_AFTER_EXEC;
	}

	/* Names are given as samples are taken, so the maps come first. */
	if (recorder->asks_jvms && !command && options.target == PERFMON_TARGET_PROCESSES) {
		for (size_t i = 0; i < options.id_count; i++)
			jvm_map_ask(options.ids[i]);
		recorder->jvm_schedule.next_ns = clock_now_ns() + NS_PER_SECOND;
	}

	/* Only now, so that the command inherits the dispositions that we did. */
	signal(SIGXFSZ, SIG_IGN);
	signal(SIGCHLD, SIG_DFL);
	interrupt_catch(recorder->child.pid);
	if (perfmon_session_start(recorder->link.client, &options, &recorder->session, &error) < 0)
		return cli_fail_in_library(error);
	if (command)
		return child_release(&recorder->child);

	/* A command has the terminal to itself. */
	if (!(options.flags & PERFMON_SESSION_HISTORY))
		progress_start(&recorder->progress, options.duration_ns);
	return EXIT_SUCCESS;
}

/* Returns 1 if it saved a chunk, 0 after the last, or a negative errno: -EAGAIN if none is there yet. */
static int save_chunk(struct recorder *recorder, struct perfmon_error **error)
{
	const char *chunk = NULL;
	size_t size = 0;

	int r = perfmon_session_next(recorder->session, 0, &chunk, &size, error);
	if (r <= 0)
		return r;
	if (!recorder->unreadable.name)
		profile_add_chunk(&recorder->profile, chunk, size, &recorder->unreadable);
	return perfmon_writer_add(recorder->writer, chunk, size, error) < 0 ? -EIO : 1;
}

static int save_stream(struct recorder *recorder, struct perfmon_error **error)
{
	bool stopping = false;
	int r;

	while ((r = save_chunk(recorder, error)) > 0 || r == -EAGAIN) {
		if (r == -EAGAIN) {
			if (recorder->asks_jvms && !stopping && recorder->profile.threads.count > 0)
				jvm_map_follow(&recorder->jvm_schedule, &recorder->profile);
			progress_show(&recorder->progress, &recorder->profile, stopping);
			interrupt_wait(perfmon_client_fd(recorder->link.client), PROGRESS_INTERVAL_MS,
				       !stopping);
		}
		if (stopping || !interrupt_requested())
			continue;

		stopping = true;
		r = perfmon_session_stop(recorder->session, error);
		if (r < 0)
			break;
	}
	progress_erase(&recorder->progress);
	return r;
}

static int save(struct recorder *recorder)
{
	struct perfmon_error *error = NULL;

	int r = save_stream(recorder, &error);
	bool failed = r >= 0 && strcmp(recorder->profile.end, "failed") == 0;
	if (r >= 0 && !failed && perfmon_writer_commit(recorder->writer, &error) >= 0)
		return EXIT_SUCCESS;

	if (failed)
		cli_note("the session failed in the daemon; the recording's quality and the daemon's log say "
			 "why");
	else
		cli_fail_in_library(error);
	const char *kept = perfmon_writer_salvage(recorder->writer);
	if (kept)
		cli_note("what was recorded until then is in %s", kept);
	return EXIT_FAILURE;
}

static int report(struct recorder *recorder, const char *path)
{
	AUTO(account_deinit) struct account account = { 0 };
	AUTO(buffer_deinit) struct buffer text = { 0 };
	struct text_style style = cli_style(STDERR_FILENO);

	if (recorder->unreadable.name) {
		cli_note("wrote %s, but cannot report on it", path);
		return cli_fail_with(&recorder->unreadable);
	}
	if (account_build(&account, &recorder->profile, NULL) < 0)
		return cli_fail("out of memory");

	if (strcmp(recorder->profile.end, "shutdown") == 0)
		cli_note("warning: the daemon shut down, which ended the recording early");
	style.rows -= ROWS_AFTER_REPORT;
	view_summary(&text, &recorder->profile, &account, &style);
	buffer_append_text(&text, "saved:   ");
	text_append(&text, path);
	buffer_append_text(&text, "\n");
	return cli_print(STDERR_FILENO, &text);
}

int recorder_run(const struct invocation *invocation, const struct target *target, char **command,
		 const char *path)
{
	AUTO(recorder_deinit)
	struct recorder recorder = { .child = CHILD_INIT, .asks_jvms = target->asks_jvms };
	struct perfmon_error *error = NULL;

	if (perfmon_writer_open(path, &recorder.writer, &error) < 0)
		return cli_fail_in_library(error);
	if (link_open(&recorder.link, invocation) != EXIT_SUCCESS ||
	    start(&recorder, target->options, command) != EXIT_SUCCESS)
		return EXIT_FAILURE;

	int status = save(&recorder);
	if (status == EXIT_SUCCESS)
		status = report(&recorder, path);
	recorder_disconnect(&recorder);
	if (!command)
		return status;

	if (child_running(&recorder.child) && !interrupt_requested() &&
	    strcmp(recorder.profile.end, "targetExited") != 0)
		cli_note("the recording has ended; waiting for %s to exit", command[0]);
	int command_status = child_wait(&recorder.child);
	return status ?: command_status;
}
