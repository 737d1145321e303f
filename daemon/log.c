#include "log.h"

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/utf8.h"

enum {
	MAX_ENTRY_BYTES = 1000,
	MAX_PREFIX_BYTES = 32,
	ESCAPE_BYTES = 4,
};

static _Atomic enum log_level least_urgent = LOG_LEVEL_INFO;

void log_set_level(enum log_level level)
{
	least_urgent = level;
}

static const char *prefix_of(enum log_level level)
{
	return level == LOG_LEVEL_WARNING ? "perfmond: warning: " : "perfmond: ";
}

/* C0 and C1 controls, and the marks that break or reorder a line. */
static bool is_harmful(uint32_t code_point)
{
	return code_point < 0x20 || (code_point >= 0x7f && code_point < 0xa0) ||
	       (code_point >= 0x2028 && code_point <= 0x202e) ||
	       (code_point >= 0x2066 && code_point <= 0x2069);
}

/* Returns the end of what it wrote. */
static char *escape(const char *text, char *output)
{
	for (size_t left = strlen(text); left > 0;) {
		uint32_t code_point = 0;
		size_t length = utf8_decode(text, left, &code_point);

		if (length > 0 && !is_harmful(code_point)) {
			output = mempcpy(output, text, length);
		} else {
			output += snprintf(output, ESCAPE_BYTES + 1, "\\x%02x", (unsigned char)*text);
			length = 1;
		}
		text += length;
		left -= length;
	}
	return output;
}

void log_write(enum log_level level, const char *format, ...)
{
	char text[MAX_ENTRY_BYTES + 1];
	char line[MAX_PREFIX_BYTES + MAX_ENTRY_BYTES * ESCAPE_BYTES + 1];
	int saved = errno;

	if (level > least_urgent)
		return;

	va_list arguments;
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);

	char *end = escape(text, stpcpy(line, prefix_of(level)));
	*end++ = '\n';

	/* One write, so that threads' lines do not mix. Its failure has nowhere to be reported. */
	ssize_t written = write(STDERR_FILENO, line, (size_t)(end - line));
	(void)written;
	errno = saved;
}

void log_failure(enum log_level level, const struct error *error)
{
	log_write(level, "%s%s%s", error->cause, error->remedy[0] ? "; " : "", error->remedy);
}
