/* The edit distance against its recursive definition, and what gets suggested. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/arithmetic.h"
#include "base/random.h"
#include "base/spelling.h"

#define LONGEST_WORD 6

static size_t defined_distance(const char *a, const char *b)
{
	if (!*a || !*b)
		return strlen(a) + strlen(b);

	size_t best = defined_distance(a + 1, b + 1) + (*a != *b);
	best = min_u64(best, min_u64(defined_distance(a + 1, b), defined_distance(a, b + 1)) + 1);
	if (a[0] == b[1] && a[1] == b[0])
		best = min_u64(best, defined_distance(a + 2, b + 2) + 1);
	return best;
}

static void distance_matches_its_definition(void **state)
{
	struct random random = { 1 };

	(void)state;
	for (int round = 0; round < 2000; round++) {
		char words[2][LONGEST_WORD + 1] = { 0 };

		for (int word = 0; word < 2; word++)
			for (uint64_t i = random_between(&random, 0, LONGEST_WORD); i > 0; i--)
				words[word][i - 1] = (char)random_between(&random, 'a', 'c');
		assert_int_equal(spelling_distance(words[0], words[1]), defined_distance(words[0], words[1]));
	}
}

static void only_near_names_are_suggested(void **state)
{
	const char *const names[] = { "tids", "pids", "frequency", "durationSeconds", NULL };
	char long_name[SPELLING_MAX_BYTES + 2] = { 0 };

	(void)state;
	assert_string_equal(spelling_nearest("pid", names), "pids");
	assert_string_equal(spelling_nearest("PIDS", names), "pids");
	assert_string_equal(spelling_nearest("freqeuncy", names), "frequency");
	assert_string_equal(spelling_nearest("duration", names), "durationSeconds");
	assert_null(spelling_nearest("colour", names));
	assert_null(spelling_nearest("", names));

	memset(long_name, 'x', sizeof(long_name) - 1);
	assert_null(spelling_nearest(long_name, names));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(distance_matches_its_definition),
		cmocka_unit_test(only_near_names_are_suggested),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
