#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

void error_fill(struct error *error, const char *name, const char *remedy, const char *cause_format, ...)
{
	if (!error)
		return;

	va_list arguments;
	va_start(arguments, cause_format);
	vsnprintf(error->cause, sizeof(error->cause), cause_format, arguments);
	va_end(arguments);

	error->name = name;
	error->parameter[0] = '\0';
	snprintf(error->remedy, sizeof(error->remedy), "%s", remedy ? remedy : "");
}

void error_fill_invalid(struct error *error, const char *parameter, const char *cause_format, ...)
{
	if (!error)
		return;

	va_list arguments;
	va_start(arguments, cause_format);
	vsnprintf(error->cause, sizeof(error->cause), cause_format, arguments);
	va_end(arguments);

	error->name = ERROR_INVALID_PARAMETER;
	snprintf(error->parameter, sizeof(error->parameter), "%s", parameter);
	snprintf(error->remedy, sizeof(error->remedy), "%s",
		 "correct the parameter; org.varlink.service.GetInterfaceDescription describes each one");
}
