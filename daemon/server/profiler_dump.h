/* The method Dump of io.perfmond.profiler. */
#pragma once

#include "server/call.h"
#include "server/parameters.h"
#include "session/history.h"

int profiler_dump(struct call *call, const struct parameters *parameters, struct history *history,
		  struct error *error);
