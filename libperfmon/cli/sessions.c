#include <stdio.h>

#include "cli/arguments.h"
#include "cli/link.h"
#include "views/views.h"

static void print_help(void)
{
	fputs("Lists your sessions in the daemon; everyone's for root.\n"
	      "\n"
	      "Options:\n"
	      "      --json            print one JSON object\n",
	      stdout);
}

static int run(struct invocation *invocation)
{
	AUTO(link_close) struct link link = { 0 };
	struct perfmon_error *error = NULL;
	const char *reply = NULL;
	bool json = false;

	int status = arguments_parse_json(invocation, 0, &json);
	if (status != CLI_CONTINUE)
		return status;

	if (link_open(&link, invocation) != EXIT_SUCCESS)
		return EXIT_FAILURE;
	if (perfmon_client_call(link.client, "ListSessions", NULL, &reply, &error) < 0)
		return cli_fail_in_library(error);
	return cli_print_reply(reply, json ? NULL : view_sessions);
}

const struct subcommand subcommand_sessions = {
	.name = "sessions",
	.arguments = "[--json]",
	.summary = "list the daemon's sessions",
	.print_help = print_help,
	.run = run,
};
