#include "session/sessions.h"

#include "session/settings.h"
#include "thread.h"

#define END_SOME "end some of them, or wait for them to end"

static int on_bell(sd_event_source *source, int fd, uint32_t events, void *userdata)
{
	struct sessions *sessions = userdata;
	struct session_member *member;

	(void)source;
	(void)events;
	bell_silence(fd);
	LIST_FOREACH(member, &sessions->members, neighbours)
		sd_event_source_set_enabled(member->review, SD_EVENT_ONESHOT);
	return 0;
}

int sessions_new(sd_event *event, struct sources *sources, bool use_bpf, struct sessions **ret,
		 struct error *error)
{
	AUTO(sessions_free) struct sessions *sessions = calloc(1, sizeof(*sessions));
	if (!sessions)
		return -ENOMEM;

	sessions->event = event;
	sessions->sources = sources;
	int r = engine_new(use_bpf, &sessions->engine, error);
	if (r >= 0)
		r = workers_new(event, sessions->engine, &sessions->workers);
	if (r >= 0)
		r = sd_event_add_io(event, &sessions->bell, sessions->engine->bell_fd, EPOLLIN, on_bell,
				    sessions);
	if (r < 0)
		return r;

	*ret = MOVE(sessions);
	return 0;
}

void sessions_free(struct sessions *sessions)
{
	if (!sessions)
		return;

	while (!LIST_EMPTY(&sessions->members) && sd_event_run(sessions->event, UINT64_MAX) >= 0)
		continue;
	sd_event_source_disable_unref(sessions->bell);
	workers_free(sessions->workers);
	engine_free(sessions->engine);
	free(sessions);
}

int sessions_admit(struct sessions *sessions, struct session_member *member, const struct viewer *viewer,
		   struct error *error)
{
	const struct session_member *other;
	uint32_t all = 0;
	uint32_t own = 0;

	LIST_FOREACH(other, &sessions->members, neighbours) {
		all++;
		own += other->viewer->uid == viewer->uid;
	}
	if (!viewer->privileged && own >= SESSIONS_MAX_PER_USER)
		return error_set(error, -EBUSY, ERROR_LIMIT_EXCEEDED, END_SOME,
				 "you have %d sessions, which is the limit", SESSIONS_MAX_PER_USER);
	if (all >= SESSIONS_MAX - (viewer->privileged ? 0U : SESSIONS_KEPT_FOR_PRIVILEGED))
		return error_set(error, -EBUSY, ERROR_LIMIT_EXCEEDED, END_SOME,
				 "the daemon has as many sessions as it allows (%d)", SESSIONS_MAX);

	member->viewer = viewer;
	LIST_INSERT_HEAD(&sessions->members, member, neighbours);
	return 0;
}

int sessions_take_slot(struct sessions *sessions, const struct viewer *viewer, uint32_t *ret_slot,
		       struct error *error)
{
	if (!viewer->privileged &&
	    __builtin_popcountll(sessions->engine->slots) >= SESSION_SLOTS - SESSIONS_KEPT_FOR_PRIVILEGED)
		return error_set(error, -EBUSY, ERROR_LIMIT_EXCEEDED, "wait for one to end",
				 "as many sessions are running as the daemon allows (%d)", SESSION_SLOTS);
	return engine_take_slot(sessions->engine, ret_slot, error);
}
