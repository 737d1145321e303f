#include "varlink/address.h"

#include <stddef.h>
#include <string.h>

#define SCHEME "unix:"

int varlink_address_parse(const char *text, struct varlink_address *ret, struct error *error)
{
	struct varlink_address address = { .local.sun_family = AF_UNIX };
	const size_t max_length = sizeof(address.local.sun_path) - 1;

	if (strncmp(text, SCHEME, strlen(SCHEME)) == 0)
		text += strlen(SCHEME);

	bool abstract = text[0] == '@';
	const char *name = abstract ? text + 1 : text;
	size_t length = strlen(name);

	if (length == 0)
		return error_set(error, -EINVAL, ERROR_INVALID_PARAMETER,
				 "give a path, or @NAME for an abstract socket",
				 "the socket's name is empty");
	if (length > max_length)
		return error_set(error, -ENAMETOOLONG, ERROR_INVALID_PARAMETER,
				 "use a shorter or relative path, or @NAME for an abstract socket",
				 "the socket's name is too long: %zu bytes, where Linux allows %zu", length,
				 max_length);

	/* Either way there is one NUL: before an abstract name, or after a path. */
	memcpy(address.local.sun_path + (abstract ? 1 : 0), name, length);
	address.size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length + 1);
	*ret = address;
	return 0;
}
