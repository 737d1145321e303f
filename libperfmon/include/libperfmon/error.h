/*
 * How libperfmon reports failure. A function that can fail returns a negative errno and, unless its last
 * argument is NULL, stores an explanation there, which the caller frees. The library never prints or exits.
 */
#ifndef LIBPERFMON_ERROR_H
#define LIBPERFMON_ERROR_H

#define PERFMON_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

struct perfmon_error;

/* These accept NULL, which stands for "out of memory", and never return it. The text is the error's. */

/* Stable, such as "io.perfmond.profiler.NoSuchProcess". */
PERFMON_API const char *perfmon_error_name(const struct perfmon_error *error);
PERFMON_API const char *perfmon_error_cause(const struct perfmon_error *error);
/* Empty if none is known. */
PERFMON_API const char *perfmon_error_remedy(const struct perfmon_error *error);

PERFMON_API void perfmon_error_free(struct perfmon_error *error);

#ifdef __cplusplus
}
#endif
#endif
