#include "stacks/machine.h"

#include <string.h>

const struct machine machine = {
	.name = "x86_64",
	.perf_registers =
		(const uint8_t[REGISTER_COUNT]){ 0, 3, 2, 1, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23, 8 },
	/* rbx, rbp, r12 to r15 */
	.preserved_registers = REGISTER_BIT(3) | REGISTER_BIT(6) | UINT64_C(0xf) << 12,
	.call_pushes_bytes = 8,
	.frame_record_ends_frame = true,
};

uint64_t machine_code_address(uint64_t return_address)
{
	return return_address;
}

/* glibc ends the unwind entry of clone and clone3 just before these, since no one rule fits both threads. */
bool machine_is_clone_return(const uint8_t code[CODE_WINDOW_BYTES])
{
	/* syscall; test %rax,%rax; jl ERROR; je CHILD; ret */
	static const uint8_t head[] = { 0x0f, 0x05, 0x48, 0x85, 0xc0, 0x7c };
	static const uint8_t tail[] = { 0x74, 0x01, 0xc3 };
	const size_t length = sizeof(head) + 1 + sizeof(tail);

	for (size_t back = 0; back < length; back++) {
		const uint8_t *start = code + CODE_WINDOW_BEFORE - back;

		if (memcmp(start, head, sizeof(head)) == 0 &&
		    memcmp(start + sizeof(head) + 1, tail, sizeof(tail)) == 0)
			return true;
	}
	return false;
}

/* The trampoline is libc's, and has a rule. */
bool machine_is_bare_sigreturn(const uint8_t code[CODE_WINDOW_BYTES])
{
	(void)code;
	return false;
}
