#include <stdio.h>

#include "cli/arguments.h"
#include "views/views.h"

static void print_help(void)
{
	fputs("Shows where the time of a recording went: threads grouped by name, how long they ran,\n"
	      "waited for a CPU and were blocked, and their heaviest stacks. FILE may be - for\n"
	      "standard input.\n"
	      "\n"
	      "Options:\n"
	      "      --json            print every thread's times and the quality as one JSON object\n",
	      stdout);
}

static int run(struct invocation *invocation)
{
	static const struct option options[] = { { "json", no_argument, NULL, OPTION_JSON }, COMMON_OPTIONS };
	static const struct syntax syntax = {
		.options = options, .take_option = arguments_take_flag, .operand = "FILE", .max_operands = 1
	};
	AUTO(profile_deinit) struct profile profile = { 0 };
	AUTO(account_deinit) struct account account = { 0 };
	AUTO(buffer_deinit) struct buffer text = { 0 };
	const struct text_style style = cli_style(STDOUT_FILENO);
	bool json = false;

	int status = arguments_parse(invocation, &syntax, &json);
	if (status != CLI_CONTINUE)
		return status;
	if (cli_load(invocation->argv[0], &profile, &account) != EXIT_SUCCESS)
		return EXIT_FAILURE;

	if (json)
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
