#include "views/stacks_reply.h"

#include <string.h>

#include "base/buffer.h"
#include "base/interner.h"
#include "profile/json_scan.h"

struct parser {
	struct interner frame_texts;
	json_t *frame_lists; /* in the same order */
	struct buffer scratch;
};

static void parser_deinit(struct parser *parser)
{
	interner_deinit(&parser->frame_texts);
	json_decref(parser->frame_lists);
	buffer_deinit(&parser->scratch);
}
DEFINE_AUTO_VALUE(struct parser, parser_deinit)

/* Parses an object but for one member, whose text it yields. */
static json_t *parse_without(struct parser *parser, struct json_slice object, const char *name,
			     struct json_slice *ret)
{
	struct buffer *rest = &parser->scratch;

	if (json_slice_members(object, &name, 1, ret) < 0 || !json_slice_present(*ret))
		return NULL;

	buffer_clear(rest);
	buffer_append(rest, object.at, (size_t)(ret->at - object.at));
	buffer_append_text(rest, "null");
	buffer_append(rest, ret->end, (size_t)(object.end - ret->end));
	return rest->failed ? NULL : json_loadb((const char *)rest->data, rest->size, 0, NULL);
}

static json_t *parse_thread(struct parser *parser, struct json_slice text)
{
	struct json_slice frames;
	uint32_t index = 0;

	AUTO(json_decref) json_t *thread = parse_without(parser, text, "frames", &frames);
	const int r = thread ? interner_add(&parser->frame_texts, frames.at, json_slice_size(frames), &index)
			     : -EBADMSG;
	if (r < 0 ||
	    (r > 0 && json_array_append_new(parser->frame_lists,
					    json_loadb(frames.at, json_slice_size(frames), 0, NULL)) < 0) ||
	    json_object_set(thread, "frames", json_array_get(parser->frame_lists, index)) < 0)
		return NULL;
	return MOVE(thread);
}

json_t *stacks_reply_parse(const char *text)
{
	AUTO(parser_deinit) struct parser parser = { .frame_lists = json_array() };
	AUTO(json_decref) json_t *threads = json_array();
	struct json_slice slice;
	struct json_scan scan;

	AUTO(json_decref)
	json_t *reply =
		parse_without(&parser, (struct json_slice){ text, text + strlen(text) }, "threads", &slice);
	if (!reply || json_scan_array(slice, &scan) < 0 || json_object_set(reply, "threads", threads) < 0)
		return NULL;

	int r;
	while ((r = json_scan_element(&scan, &slice)) > 0)
		if (json_array_append_new(threads, parse_thread(&parser, slice)) < 0)
			return NULL;
	return r < 0 ? NULL : MOVE(reply);
}
