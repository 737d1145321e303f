#include "stacks/machine.h"

#include <signal.h>
#include <stddef.h>
#include <string.h>

/* The kernel hands out no wider user addresses unless a program asks for them. */
#define USER_ADDRESS_BITS 48

#define MOVE_CLONE_TO_X8 0xd2801b88
#define MOVE_CLONE3_TO_X8 0xd2803668
#define MOVE_RT_SIGRETURN_TO_X8 0xd2801168
#define SUPERVISOR_CALL 0xd4000001
#define COMPARE_X0_WITH_ZERO 0xf100001f

const struct machine machine = {
	.name = "aarch64",
	/* x19 to x30 */
	.preserved_registers = UINT64_C(0xfff) << 19,
	.call_pushes_bytes = 0,
	.frame_record_ends_frame = false,
	.signal_registers_offset = sizeof(siginfo_t) + offsetof(ucontext_t, uc_mcontext.regs),
};

/* Pointer authentication keeps its signature in the upper bits. */
uint64_t machine_code_address(uint64_t return_address)
{
	return return_address & ((UINT64_C(1) << USER_ADDRESS_BITS) - 1);
}

/* The comparison tells these from fork, whose child keeps its parent's stack. */
bool machine_is_clone_return(const uint8_t code[CODE_WINDOW_BYTES])
{
	uint32_t words[CODE_WINDOW_BYTES / 4];

	memcpy(words, code, sizeof(words));
	for (size_t back = 1; back <= 2; back++) {
		const uint32_t *call = &words[CODE_WINDOW_BEFORE / 4 - back];

		if ((call[-1] == MOVE_CLONE_TO_X8 || call[-1] == MOVE_CLONE3_TO_X8) &&
		    call[0] == SUPERVISOR_CALL && call[1] == COMPARE_X0_WITH_ZERO)
			return true;
	}
	return false;
}

/* A handler's return address is looked up one byte early, like any other. */
bool machine_is_bare_sigreturn(const uint8_t code[CODE_WINDOW_BYTES])
{
	static const uint32_t trampoline[] = { MOVE_RT_SIGRETURN_TO_X8, SUPERVISOR_CALL };
	const uint8_t *here = code + CODE_WINDOW_BEFORE;

	return memcmp(here + 1, trampoline, sizeof(trampoline)) == 0 ||
	       memcmp(here, trampoline, sizeof(trampoline)) == 0 ||
	       memcmp(here - sizeof(trampoline[0]), trampoline, sizeof(trampoline)) == 0;
}
