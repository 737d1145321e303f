/* Gives each named file to a fuzz target once, and prints its name first. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/buffer.h"
#include "fuzz.h"

#define MAX_FILE_BYTES ((size_t)16 << 20)

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++) {
		AUTO(buffer_deinit) struct buffer file = { 0 };

		puts(argv[i]);
		fflush(stdout);
		int r = buffer_read_file(&file, AT_FDCWD, argv[i], MAX_FILE_BYTES);
		if (r < 0) {
			fprintf(stderr, "%s: %s\n", argv[i], strerror(-r));
			return EXIT_FAILURE;
		}
		LLVMFuzzerTestOneInput(file.data, file.size);
	}
	return EXIT_SUCCESS;
}
