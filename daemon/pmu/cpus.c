#include "pmu/cpus.h"

#include <ctype.h>
#include <fcntl.h>

#include "base/arithmetic.h"
#include "base/buffer.h"

void cpu_list_deinit(struct cpu_list *list)
{
	VECTOR_DEINIT(&list->cpus);
}

static int parse_cpu(const char **text, uint32_t *ret)
{
	char *end;

	if (!isdigit((unsigned char)**text))
		return -EINVAL;

	const unsigned long cpu = strtoul(*text, &end, 10);
	if (cpu >= CPUS_MAX)
		return -ERANGE;
	*text = end;
	*ret = (uint32_t)cpu;
	return 0;
}

static int parse_range(const char **text, bool chosen[CPUS_MAX])
{
	uint32_t first;
	int r = parse_cpu(text, &first);
	if (r < 0)
		return r;

	uint32_t last = first;
	if (**text == '-') {
		++*text;
		r = parse_cpu(text, &last);
		if (r < 0 || last < first)
			return r ?: -EINVAL;
	}
	while (first <= last)
		chosen[first++] = true;
	return 0;
}

int cpu_list_parse(const char *text, struct cpu_list *ret)
{
	bool chosen[CPUS_MAX] = { false };

	for (bool first = true; *text != '\0' && *text != '\n'; first = false) {
		int r = first || *text++ == ',' ? parse_range(&text, chosen) : -EINVAL;
		if (r < 0)
			return r;
	}

	struct cpu_list list = { 0 };
	for (uint32_t cpu = 0; cpu < CPUS_MAX; cpu++) {
		if (chosen[cpu] && VECTOR_PUSH(&list.cpus, cpu) < 0) {
			cpu_list_deinit(&list);
			return -ENOMEM;
		}
	}
	*ret = list;
	return 0;
}

static int read_list(const char *path, struct cpu_list *ret)
{
	AUTO(buffer_deinit) struct buffer text = { 0 };

	int r = buffer_read_file(&text, AT_FDCWD, path, 1 << 16);
	if (r < 0)
		return r;
	return buffer_text(&text) ? cpu_list_parse(buffer_text(&text), ret) : -ENOMEM;
}

int cpu_list_online(struct cpu_list *ret)
{
	return read_list("/sys/devices/system/cpu/online", ret);
}

int cpu_list_present(struct cpu_list *ret)
{
	return read_list("/sys/devices/system/cpu/present", ret);
}

static int compare_cpus(const void *left, const void *right)
{
	return compare_u64(*(const uint32_t *)left, *(const uint32_t *)right);
}

bool cpu_list_has(const struct cpu_list *list, uint32_t cpu)
{
	return list->cpus.count > 0 &&
	       bsearch(&cpu, list->cpus.items, list->cpus.count, sizeof(cpu), compare_cpus);
}
