#include <libperfmon/recording.h>
#include <libperfmon/session.h>

#include "client/connection.h"

DEFINE_AUTO(struct perfmon_session *, perfmon_session_free)
DEFINE_AUTO(struct perfmon_writer *, perfmon_writer_free)

int perfmon_dump_self(uint64_t last_ns, const char *path, struct perfmon_error **error)
{
	const uint32_t pid = (uint32_t)getpid();
	const struct perfmon_session_options options = { .size = sizeof(options),
							 .target = PERFMON_TARGET_PROCESSES,
							 .ids = &pid,
							 .id_count = 1,
							 .flags = PERFMON_SESSION_HISTORY,
							 .duration_ns = last_ns };
	AUTO(perfmon_writer_free) struct perfmon_writer *writer = NULL;
	AUTO(perfmon_client_free) struct perfmon_client *client = NULL;
	AUTO(perfmon_session_free) struct perfmon_session *session = NULL;
	const char *chunk = NULL;
	size_t size = 0;

	int r = perfmon_writer_open(path, &writer, error);
	if (r >= 0)
		r = perfmon_client_connect(NULL, &client, error);
	if (r >= 0)
		r = perfmon_session_start(client, &options, &session, error);
	while (r >= 0 && (r = perfmon_session_next(session, -1, &chunk, &size, error)) > 0)
		r = perfmon_writer_add(writer, chunk, size, error);
	return r < 0 ? r : perfmon_writer_commit(writer, error);
}
