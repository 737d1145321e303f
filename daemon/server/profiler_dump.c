#include "server/profiler_dump.h"

#include "base/arithmetic.h"
#include "base/clock.h"
#include "pmu/cgroup.h"
#include "server/audit.h"
#include "session/history_dump.h"
#include "session/targets.h"

#define DEFAULT_SECONDS 30
#define MIN_SECONDS 0.001
#define MAX_SECONDS 2592000
#define QUEUED_BYTES ((size_t)256 << 10)
/* What a dump's pass and the start of its worker count as, of the caller's turn. */
#define COST_NS (10 * NS_PER_MS)

struct served_dump {
	struct call *call;
	struct dump *dump;
};

/* The tasks may be long gone, so none is pinned, and none is refused: the stamps decide what is shown. */
static int read_tasks(const struct parameters *parameters, const char *name, const struct caller *caller,
		      struct target *target, struct error *error)
{
	AUTO(free) int64_t *ids = NULL;
	size_t count = 0;

	int r = parameters_integers(parameters, name, INTEGER_RANGE(1, INT32_MAX), TARGET_MAX_TASKS, &ids,
				    &count, error);
	for (size_t i = 0; r >= 0 && i < count; i++) {
		uint32_t id = (uint32_t)ids[i];

		if (caller->place != CALLER_BESIDE &&
		    (caller->place == CALLER_UNKNOWN || caller_translate(caller, id, &id) < 0))
			return error_set(error, -ESRCH, ERROR_NO_SUCH_PROCESS,
					 "dump by user, or all processes",
					 "%lld is an id of another PID namespace than the daemon's, which "
					 "can be read only while it is in use",
					 (long long)ids[i]);
		r = VECTOR_PUSH(&target->tasks, (struct target_task){ id, id, -1 });
	}
	return r < 0 ? r : 0;
}

static int read_target(const struct parameters *call, const struct caller *caller, struct target *target,
		       struct error *error)
{
	struct parameters parameters = { 0 };
	bool all = !parameters_has(call, "target");
	const char *cgroup = NULL;
	int64_t uid = 0;

	if (parameters_object(call, "target", PARAMETER_NAMES("pids", "tids", "uid", "cgroup", "all"),
			      &parameters, error) < 0 ||
	    parameters_string(&parameters, "cgroup", CGROUP_PATH_MAX_BYTES, &cgroup, error) < 0 ||
	    parameters_bool(&parameters, "all", &all, error) < 0 ||
	    parameters_integer(&parameters, "uid", INTEGER_RANGE(0, UINT32_MAX - 1), &uid, error) < 0)
		return -EINVAL;

	const bool pids = parameters_has(&parameters, "pids");
	const bool user = parameters_has(&parameters, "uid");
	if (pids + parameters_has(&parameters, "tids") + user + (cgroup != NULL) + all != 1)
		return error_invalid(error, "target",
				     "target needs exactly one of pids, tids, uid, cgroup, unit and all");
	if (cgroup && !*cgroup)
		return error_invalid(error, "target.cgroup",
				     "target.cgroup is empty; the root cgroup is \"/\"");
	if (cgroup) {
		target->kind = TARGET_CGROUP;
		return cgroup_open(cgroup, &target->cgroup, error);
	}
	if (user)
		return target_set_user(target, caller, (uint32_t)uid, error);
	target->kind = all ? TARGET_ALL : pids ? TARGET_PROCESSES : TARGET_THREADS;
	return all ? 0 : read_tasks(&parameters, pids ? "pids" : "tids", caller, target, error);
}

static void on_cancelled(struct call *call, void *userdata)
{
	struct served_dump *served = userdata;

	(void)call;
	dump_free(served->dump);
	free(served);
}

static void on_changed(void *userdata)
{
	static const char opening[] = "{\"chunk\":";
	struct served_dump *served = userdata;
	const struct error *failure = dump_failure(served->dump);
	bool last = false;
	const struct buffer *chunk = dump_peek_chunk(served->dump, &last);

	if (failure) {
		audit_failure(call_peer(served->call), failure);
		call_fail(served->call, failure);
		on_cancelled(NULL, served);
	} else if (chunk && connection_queued_bytes(call_connection(served->call)) <= QUEUED_BYTES) {
		const struct reply_piece pieces[] = { { opening, sizeof(opening) - 1 },
						      { chunk->data, chunk->size },
						      { "}", 1 } };

		call_reply_text(served->call, last ? REPLY_LAST : REPLY_CONTINUES, pieces,
				ARRAY_LENGTH(pieces));
		dump_pop_chunk(served->dump);
		if (last)
			on_cancelled(NULL, served);
	}
}

static void on_drained(struct call *call, void *userdata)
{
	(void)call;
	on_changed(userdata);
}

int profiler_dump(struct call *call, const struct parameters *parameters, struct history *history,
		  struct error *error)
{
	static const struct call_callbacks callbacks = { on_cancelled, on_drained };
	const struct peer *peer = call_peer(call);
	const struct viewer credentials = { .uid = peer->uid,
					    .gid = peer->gid,
					    .privileged = peer->privileged };
	AUTO(caller_deinit) struct caller caller = caller_find(credentials, (uint32_t)peer->pid, peer->pidfd);
	AUTO(target_deinit) struct target target = { 0 };
	AUTO(free) struct served_dump *served = calloc(1, sizeof(*served));
	char description[TARGET_DESCRIPTION_BYTES];
	double seconds = DEFAULT_SECONDS;

	if (!served)
		return -ENOMEM;
	if (parameters_float(parameters, "lastSeconds", MIN_SECONDS, MAX_SECONDS, &seconds, error) < 0)
		return -EINVAL;

	const struct dump_request request = {
		.viewer = caller.viewer,
		.target = &target,
		.last_ns = (uint64_t)(seconds * NS_PER_SECOND),
		.kernel_frames = peer->privileged || config_current()->access.ordinary_kernel_frames,
		.changed = on_changed,
		.userdata = served
	};
	int r = read_target(parameters, &caller, &target, error)
			?: dump_new(history, &request, &served->dump, error);
	if (r < 0)
		return r;

	target_describe(&target, description);
	audit_access(peer, &(struct audit_access){ .action = AUDIT_DUMP, .target = &target, .target_text = description, .kind = "wall" });
	connection_spend(call_connection(call), COST_NS);
	served->call = call;
	call_keep(call, &callbacks, MOVE(served));
	return 0;
}
