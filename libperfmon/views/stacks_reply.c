#include "views/stacks_reply.h"

#include <string.h>

#include "base/interner.h"
#include "profile/json_build.h"

struct parser {
	struct interner frame_texts;
	json_t *frame_lists; /* in the same order */
};

typedef json_t *member_parser(struct parser *parser, struct json_slice text);

static void parser_deinit(struct parser *parser)
{
	interner_deinit(&parser->frame_texts);
	json_decref(parser->frame_lists);
}
DEFINE_AUTO_VALUE(struct parser, parser_deinit)

/* An object that must have the member `special`, which is left to `parse`. */
static json_t *parse_object(struct parser *parser, struct json_slice text, const char *special,
			    member_parser *parse)
{
	AUTO(json_decref) json_t *object = json_object();
	struct json_slice name;
	struct json_slice value;
	struct json_scan scan;

	int r = json_scan_object(text, &scan);
	while (r == 0 && (r = json_scan_member(&scan, &name, &value)) > 0)
		r = json_build_member(object, name,
				      json_slice_equals(name, special) ? parse(parser, value)
								       : json_slice_build(value, NULL));
	return r == 0 && json_object_get(object, special) ? MOVE(object) : NULL;
}

static json_t *parse_frames(struct parser *parser, struct json_slice text)
{
	uint32_t index = 0;

	const int r = interner_add(&parser->frame_texts, text.at, json_slice_size(text), &index);
	if (r < 0 || (r > 0 && json_array_append_new(parser->frame_lists, json_slice_build(text, NULL)) < 0))
		return NULL;
	return json_incref(json_array_get(parser->frame_lists, index));
}

static json_t *parse_threads(struct parser *parser, struct json_slice text)
{
	AUTO(json_decref) json_t *threads = json_array();
	struct json_slice thread;
	struct json_scan scan;
	int r;

	if (json_scan_array(text, &scan) < 0)
		return NULL;
	while ((r = json_scan_element(&scan, &thread)) > 0)
		if (json_array_append_new(threads, parse_object(parser, thread, "frames", parse_frames)) < 0)
			return NULL;
	return r < 0 ? NULL : MOVE(threads);
}

json_t *stacks_reply_parse(const char *text)
{
	AUTO(parser_deinit) struct parser parser = { .frame_lists = json_array() };

	return parse_object(&parser, (struct json_slice){ text, text + strlen(text) }, "threads",
			    parse_threads);
}
