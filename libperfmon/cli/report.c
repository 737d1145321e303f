#include <stdio.h>

#include "cli/selection.h"
#include "views/views.h"

struct settings {
	struct selection selection;
	bool json;
};

static void print_help(void)
{
	fputs("Shows where the time of a recording went: threads grouped by name, how long they ran,\n"
	      "waited for a CPU and were blocked, and their heaviest stacks. FILE may be - for\n"
	      "standard input.\n"
	      "\n"
	      "Options:\n"
	      "      --json            print every thread's times and the quality as one JSON "
	      "object\n" SELECTION_HELP,
	      stdout);
}

static int take_option(const struct invocation *invocation, int option, const char *value, void *context)
{
	struct settings *settings = context;

	settings->json |= option == OPTION_JSON;
	return option == OPTION_JSON ? CLI_CONTINUE
				     : selection_take_option(invocation, option, value, &settings->selection);
}

static int run(struct invocation *invocation)
{
	static const struct option options[] = { { "json", no_argument, NULL, OPTION_JSON },
						 SELECTION_OPTIONS,
						 COMMON_OPTIONS };
	static const struct syntax syntax = {
		.options = options, .take_option = take_option, .operand = "FILE", .max_operands = 1
	};
	AUTO(profile_deinit) struct profile profile = { 0 };
	AUTO(account_deinit) struct account account = { 0 };
	AUTO(buffer_deinit) struct buffer text = { 0 };
	const struct text_style style = cli_style(STDOUT_FILENO);
	struct settings settings = { 0 };

	int status = arguments_parse(invocation, &syntax, &settings);
	if (status != CLI_CONTINUE)
		return status;
	if (selection_load(&settings.selection, invocation->argv[0], &profile, &account) != EXIT_SUCCESS)
		return EXIT_FAILURE;

	if (settings.json)
		view_report_json(&text, &profile, &account);
	else
		view_summary(&text, &profile, &account, &style);
	return cli_print(STDOUT_FILENO, &text);
}

const struct subcommand subcommand_report = {
	.name = "report",
	.arguments = "FILE [--json]",
	.summary = "show where a recording's time went",
	.print_help = print_help,
	.run = run,
};
