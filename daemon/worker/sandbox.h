/* Takes from the worker process all that it does not need, before it reads anything of a user's. */
#pragma once

/*
 * Afterwards the process can use its sockets, read the descriptors that it is sent, and manage its memory.
 * Any other system call fails or kills it. On failure `ret_step` says what could not be done.
 */
int sandbox_enter(const char **ret_step);
