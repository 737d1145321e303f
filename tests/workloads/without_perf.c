/*
 * without_perf COMMAND...
 *
 * Runs the command with perf_event_open refused, as kernel.perf_event_paranoid=3 refuses it.
 */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/syscall.h>

#include "workload.h"

int main(int argc, char **argv)
{
	struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_perf_event_open, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EACCES),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	const struct sock_fprog filter = { sizeof(steps) / sizeof(steps[0]), steps };

	require(argc > 1, "no command");
	require(prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) == 0, "no_new_privs");
	require(prctl(PR_SET_SECCOMP, (long)SECCOMP_MODE_FILTER, &filter) == 0, "seccomp");
	require(execvp(argv[1], argv + 1) == 0, argv[1]);
	return 1;
}
