/*
 * false_goroutine BYTES
 *
 * Sleeps with what looks like Go's record of a system stack, whose top is said to be BYTES away, and of a
 * thread, whose later words cannot be read.
 */
#include <asm/prctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "workload.h"

enum {
	PAGE_WORDS = 512,
	STACK_HIGH = 1,
	THREAD = 6,
	SELF = 9,
};

int main(int argc, char **argv)
{
	uintptr_t *goroutine =
		mmap(NULL, (size_t)2 * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	require(goroutine != MAP_FAILED && mprotect(goroutine + PAGE_WORDS, 4096, PROT_NONE) == 0, "mmap");
	uintptr_t *thread = goroutine + PAGE_WORDS - 8;
	goroutine[STACK_HIGH] = (uintptr_t)&thread + (uintptr_t)argument(argc, argv, 1, 0);
	goroutine[THREAD] = (uintptr_t)thread;
	goroutine[SELF] = thread[0] = (uintptr_t)goroutine;
	say_ready();

	/* The C library is of no more use once the thread pointer has moved. */
	long call = SYS_arch_prctl;
	__asm__ volatile("syscall" : "+a"(call) : "D"(ARCH_SET_FS), "S"(thread + 1) : "rcx", "r11", "memory");
	for (;;) {
		call = SYS_pause;
		__asm__ volatile("syscall" : "+a"(call) : : "rcx", "r11", "memory");
	}
}
