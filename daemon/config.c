#include "config.h"

#include <string.h>

#include "base/arithmetic.h"
#include "config_value.h"

#define AT(field) offsetof(struct config, field)

const struct config_key config_keys[] = {
	{ "Access", "PrivilegedGroup", CONFIG_GROUP, AT(access.privileged_group), "perfmon", 0, 0 },
	{ "Access", "OrdinaryUsers", CONFIG_BOOLEAN, AT(access.ordinary_users), "yes", 0, 0 },
	{ "Access", "OrdinaryKernelFrames", CONFIG_BOOLEAN, AT(access.ordinary_kernel_frames), "yes", 0, 0 },
};

const size_t config_key_count = ARRAY_LENGTH(config_keys);

static struct config current;
static bool has_current;

void config_init(struct config *config)
{
	/* With its padding, so that two can be compared. */
	memset(config, 0, sizeof(*config));
	for (size_t i = 0; i < config_key_count; i++)
		config_value_read(&config_keys[i], config_keys[i].standard, config, NULL);
}

const struct config *config_current(void)
{
	if (!has_current)
		config_init(&current);
	has_current = true;
	return &current;
}

void config_replace(const struct config *config)
{
	current = *config;
	has_current = true;
}
