#include "cli/selection.h"

#include <string.h>

#include "cli/input.h"
#include "decode/spe_raw_reader.h"

int selection_take_option(const struct invocation *invocation, int option, const char *value,
			  struct selection *selection)
{
	if (option == OPTION_MIDR) {
		char *end = NULL;

		selection->midr = strtoull(value, &end, 16);
		if (end == value || *end || selection->midr > UINT32_MAX)
			return cli_wrong_call(
				invocation, "--midr takes a hex number such as 0x410fd0c0, not '%s'", value);
	}
	if (option == 'e')
		selection->event = value;
	return CLI_CONTINUE;
}

static int refuse_event(const struct profile *profile, const char *name)
{
	AUTO(buffer_deinit) struct buffer names = { 0 };

	VECTOR_FOREACH(event, &profile->events)
		buffer_printf(&names, "%s%s", names.size ? ", " : "", profile_text(profile, event->name));
	return cli_fail("the recording has no event '%s'; it has %s", name,
			names.size ? buffer_text(&names) : "none");
}

int selection_load(const struct selection *selection, const char *path, struct profile *profile,
		   struct account *account)
{
	struct account_filter filter = { 0 };
	struct error error;

	if (spe_is_raw_path(path)) {
		if (profile_read_raw_spe(profile, path, selection->midr, &error) < 0)
			return cli_fail_with(&error);
	} else if (input_read(profile, path, &error) < 0)
		return cli_fail_with(&error);
	if (profile->warning[0])
		cli_note("warning: %s: %s", path, profile->warning);

	filter.event = selection->event ? profile_find_event(profile, selection->event) : 0;
	if (filter.event == PROFILE_NONE)
		return refuse_event(profile, selection->event);
	return account_build(account, profile, &filter) < 0 ? cli_fail("out of memory") : EXIT_SUCCESS;
}
