/* A task's stamp, from /proc. Any thread may call it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "bpf/capture.h"

/*
 * Fills every field for the thread or process `tid`, with STAMP_FROM_PROCFS. What cannot be found out is left
 * so that it denies access. -ESRCH if there is no such task.
 *
 * Reading `exec_id` and `initial_sp` waits for a target that is inside execve, which can hang. Without
 * `with_image` they are left 0, and the call never waits.
 */
int stamp_read(uint32_t tid, bool with_image, struct stamp *ret);
