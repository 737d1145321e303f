#include "cli/record_stream.h"

#define FLUSH_BYTES ((size_t)64 << 10)

struct record_stream {
	const struct export_format *format;
	struct output_file *file;
	struct buffer text;
	uint64_t records;
	int status; /* of the writing; `error` explains it */
	struct error error;
};

static int flush(struct record_stream *stream)
{
	stream->status = stream->text.failed ? profile_out_of_memory(&stream->error)
					     : output_file_write(stream->file, stream->text.data,
								 stream->text.size, &stream->error);
	buffer_clear(&stream->text);
	return stream->status;
}

/* A failure to write is kept for later: the reader would report it as a flaw of the input. */
static int take(const struct spe_record *record, const struct spe_origin *origin, void *context)
{
	struct record_stream *stream = context;

	if (stream->status < 0)
		return 0;
	stream->records++;
	stream->format->append_spe_record(&stream->text, record, origin);
	if (stream->text.size >= FLUSH_BYTES)
		flush(stream);
	return 0;
}

int record_stream_export(const struct export_format *format, const struct selection *selection,
			 const char *input, struct output_file *file)
{
	struct record_stream stream = { .format = format, .file = file };
	AUTO(profile_deinit) struct profile profile = { .spe_listener = { take, &stream } };
	AUTO(account_deinit) struct account account = { 0 };

	int status = selection_load(selection, input, &profile, &account);
	if (status == EXIT_SUCCESS &&
	    (stream.status < 0 || format->check_streamed(&profile, stream.records, &stream.error) < 0 ||
	     flush(&stream) < 0 || output_file_commit(file, &stream.error) < 0))
		status = cli_fail_with(&stream.error);
	buffer_deinit(&stream.text);
	return status;
}
