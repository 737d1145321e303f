/*
 * spawner new-pids|same-pid COUNT MILLISECONDS PROGRAM...
 *
 * From its first step, runs COUNT children one after another, as "PROGRAM MILLISECONDS child-N", taking the
 * programs in turn. It prints each one's pid and CPU time. Choosing a pid takes root.
 */
#include <linux/sched.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "workload.h"

static pid_t fork_as(pid_t pid)
{
	struct clone_args arguments = { .exit_signal = SIGCHLD,
					.set_tid = (uintptr_t)&pid,
					.set_tid_size = 1 };

	return (pid_t)syscall(SYS_clone3, &arguments, sizeof(arguments));
}

/* `wanted_pid` may be 0. */
FRAME pid_t run_child(const char *program, const char *milliseconds, int number, pid_t wanted_pid)
{
	struct rusage usage;
	char label[32];
	int status;

	snprintf(label, sizeof(label), "child-%d", number);
	pid_t pid = wanted_pid ? fork_as(wanted_pid) : fork();
	require(pid >= 0, "fork");
	if (pid == 0)
		require(execl(program, program, milliseconds, label, NULL) == 0, program);

	require(wait4(pid, &status, 0, &usage) == pid && status == 0, label);
	int64_t cpu_ns = (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * SECOND +
			 (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * MICROSECOND;
	dprintf(STDOUT_FILENO, "{\"pid\": %d, \"label\": \"%s\", \"cpu\": %f}\n", pid, label,
		seconds(cpu_ns));
	return pid;
}

int main(int argc, char **argv)
{
	require(argc > 4, "too few arguments");
	bool same_pid = strcmp(argv[1], "same-pid") == 0;
	pid_t last_pid = 0;

	say_ready();
	await_step();
	for (int i = 0; i < argument(argc, argv, 2, 0); i++)
		last_pid = run_child(argv[4 + i % (argc - 4)], argv[3], i, same_pid ? last_pid : 0);
	return 0;
}
