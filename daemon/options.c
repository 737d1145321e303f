#include "options.h"

#include <getopt.h>
#include <stddef.h>
#include <sys/stat.h>

#include "varlink/address.h"

#define refuse(error, ...) \
	error_set(error, -EINVAL, ERROR_INVALID_PARAMETER, "see perfmond --help", __VA_ARGS__)

const char daemon_help[] =
	"Usage: perfmond [OPTION...]\n"
	"\n"
	"Profiles the threads of this machine, running or blocked, for clients such as perfmon-client.\n"
	"It stays in the foreground, logs to standard error, reloads its settings at SIGHUP, and ends at\n"
	"SIGTERM or SIGINT.\n"
	"\n"
	"  --socket PATH  listen on PATH, or on @NAME in the abstract namespace\n"
	"                 (default: a socket passed by LISTEN_FDS, else " VARLINK_DEFAULT_SOCKET ")\n"
	"  --config FILE  read settings from FILE (default: " PERFMOND_CONFIG_PATH ", if it exists)\n"
	"  --check-config check that file, and print the settings that result\n"
	"  --no-bpf       sample through plain perf events and /proc, which is slower and sees less\n"
	"  --sysfs-root DIR\n"
	"                 read PMUs and resctrl from DIR in place of /sys\n"
	"  --private      serve only this user, log only errors, and end with the parent process\n"
	"  -h, --help     show this text\n"
	"  --version      show the version\n";

enum {
	OPTION_SOCKET = 256,
	OPTION_CONFIG,
	OPTION_CHECK_CONFIG,
	OPTION_NO_BPF,
	OPTION_SYSFS_ROOT,
	OPTION_PRIVATE,
	OPTION_WORKER,
	OPTION_VERSION,
};

static const struct option known[] = {
	{ "socket", required_argument, NULL, OPTION_SOCKET },
	{ "config", required_argument, NULL, OPTION_CONFIG },
	{ "check-config", no_argument, NULL, OPTION_CHECK_CONFIG },
	{ "no-bpf", no_argument, NULL, OPTION_NO_BPF },
	{ "sysfs-root", required_argument, NULL, OPTION_SYSFS_ROOT },
	{ "private", no_argument, NULL, OPTION_PRIVATE },
	{ "worker", no_argument, NULL, OPTION_WORKER }, /* how the daemon starts its own workers */
	{ "version", no_argument, NULL, OPTION_VERSION },
	{ "help", no_argument, NULL, 'h' },
	{ 0 },
};

static bool is_folder(const char *path)
{
	struct stat status;

	return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

int daemon_options_parse(int argc, char **argv, struct daemon_options *ret, struct error *error)
{
	struct daemon_options options = { .action = DAEMON_SERVE, .sysfs_root = "/sys" };

	for (int word = optind, option; (option = getopt_long(argc, argv, "+:h", known, NULL)) != -1;
	     word = optind) {
		switch (option) {
		case OPTION_SOCKET:
			options.socket = optarg;
			break;
		case OPTION_CONFIG:
			options.config = optarg;
			break;
		case OPTION_CHECK_CONFIG:
			options.action = DAEMON_CHECK_CONFIG;
			break;
		case OPTION_NO_BPF:
			options.no_bpf = true;
			break;
		case OPTION_SYSFS_ROOT:
			if (!is_folder(optarg))
				return refuse(error, "--sysfs-root needs a folder, and \"%s\" is none",
					      optarg);
			options.sysfs_root = optarg;
			break;
		case OPTION_PRIVATE:
			options.is_private = true;
			break;
		case OPTION_WORKER:
			options.action = DAEMON_WORK;
			break;
		case OPTION_VERSION:
			options.action = DAEMON_SHOW_VERSION;
			break;
		case 'h':
			options.action = DAEMON_SHOW_HELP;
			break;
		case ':':
			return refuse(error, "%s needs a value", argv[word]);
		default:
			return refuse(error, "unknown option %s", argv[word]);
		}
	}
	if (optind < argc)
		return refuse(error, "unexpected argument \"%s\"", argv[optind]);

	*ret = options;
	return 0;
}
