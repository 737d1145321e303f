/* The data of a capture that has CAPTURE_SPE_RUN: one of these for each record, oldest first. */
#pragma once

#include "decode/spe.h"

struct spe_sample {
	struct spe_record record;
	uint64_t time_ns; /* CLOCK_MONOTONIC */
};
