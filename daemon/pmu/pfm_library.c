#include "pmu/pfm_library.h"

#include <dlfcn.h>

#include "log.h"

#define LIBRARY "libpfm.so.4"
#define FIND(library, name) (pfm.name = dlsym(library, "pfm_" #name))

struct pfm_library pfm;

static bool start(void)
{
	void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);

	if (library && FIND(library, find_event) && FIND(library, get_event_attr_info) &&
	    FIND(library, get_event_info) && FIND(library, get_event_next) &&
	    FIND(library, get_os_event_encoding) && FIND(library, get_pmu_info) &&
	    FIND(library, initialize) && FIND(library, strerror))
		return pfm.initialize() == PFM_SUCCESS;

	log_error("only the kernel's own event names are known (%s); install libpfm4", dlerror());
	return false;
}

bool pfm_library_is_ready(void)
{
	static bool has_tried;
	static bool is_ready;

	if (!has_tried)
		is_ready = start();
	has_tried = true;
	return is_ready;
}
