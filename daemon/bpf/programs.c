#include "bpf/programs.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "base/vector.h"

extern const char sampler_bpf_object[];
extern const size_t sampler_bpf_object_size;
extern const char listed_bpf_object[];
extern const size_t listed_bpf_object_size;

static const char *const program_names[PROGRAM_COUNT] = {
	[PROGRAM_SAMPLE] = "on_sample",    [PROGRAM_WALK] = "walk",    [PROGRAM_SWITCH] = "on_switch",
	[PROGRAM_FORK] = "on_fork",        [PROGRAM_EXEC] = "on_exec", [PROGRAM_EXIT] = "on_exit",
	[PROGRAM_LISTED] = "visit_listed",
};

static const char *const map_names[MAP_COUNT] = {
	[MAP_CONTROLS] = "controls", [MAP_TARGETS] = "targets", [MAP_NOTES] = "notes",
	[MAP_LIST] = "list",         [MAP_LANES] = "lanes",     [MAP_SLOW_PROCESSES] = "slow_processes",
	[MAP_RINGS] = "rings",
};

/* A refusal comes with pages of verifier log, which only someone who asks for it wants. */
__attribute__((format(printf, 2, 0))) static int print_libbpf(enum libbpf_print_level level,
							      const char *format, va_list arguments)
{
	if (level != LIBBPF_WARN || !secure_getenv("PERFMOND_BPF_LOG"))
		return 0;
	return vfprintf(stderr, format, arguments);
}

static int load_sampler(struct programs *programs)
{
	int cpus = libbpf_num_possible_cpus();
	if (cpus < 0)
		return cpus;

	programs->sampler = bpf_object__open_mem(sampler_bpf_object, sampler_bpf_object_size, NULL);
	if (!programs->sampler)
		return negative_errno();

	int r = bpf_map__set_max_entries(bpf_object__find_map_by_name(programs->sampler, "sample_scratch"),
					 (uint32_t)cpus);
	if (r == 0)
		r = bpf_object__load(programs->sampler);
	if (r < 0)
		return r;

	for (enum program program = 0; program < PROGRAM_LISTED; program++)
		programs->program_fds[program] = bpf_program__fd(
			bpf_object__find_program_by_name(programs->sampler, program_names[program]));
	for (enum map map = 0; map < MAP_COUNT; map++)
		programs->map_fds[map] = bpf_object__find_map_fd_by_name(programs->sampler, map_names[map]);
	return 0;
}

static void try_load_listed(struct programs *programs)
{
	programs->listed = bpf_object__open_mem(listed_bpf_object, listed_bpf_object_size, NULL);
	if (!programs->listed)
		return;

	for (enum map map = 0; map < MAP_COUNT; map++) {
		struct bpf_map *shared = bpf_object__find_map_by_name(programs->listed, map_names[map]);

		if (shared && bpf_map__reuse_fd(shared, programs->map_fds[map]) < 0)
			return;
	}
	if (bpf_object__load(programs->listed) == 0)
		programs->program_fds[PROGRAM_LISTED] = bpf_program__fd(
			bpf_object__find_program_by_name(programs->listed, program_names[PROGRAM_LISTED]));
}

static void *map_shared(int fd, size_t bytes)
{
	void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	return memory == MAP_FAILED ? NULL : memory;
}

static int set_up(struct programs *programs)
{
	int r = load_sampler(programs);
	if (r < 0)
		return r;

	programs->control = map_shared(programs->map_fds[MAP_CONTROLS], sizeof(struct control));
	programs->lanes = map_shared(programs->map_fds[MAP_LANES], LANES * sizeof(struct lane));
	if (!programs->control || !programs->lanes)
		return negative_errno();

	LIBBPF_OPTS(bpf_test_run_opts, run);
	r = bpf_prog_test_run_opts(
		bpf_program__fd(bpf_object__find_program_by_name(programs->sampler, "locate_daemon")), &run);
	if (r < 0)
		return r;

	programs->walk_link_fd =
		bpf_link_create(programs->program_fds[PROGRAM_WALK], 0, BPF_TRACE_ITER, NULL);
	if (programs->walk_link_fd < 0)
		return programs->walk_link_fd;

	try_load_listed(programs);
	return 0;
}

int programs_new(struct programs **ret, struct error *error)
{
	AUTO(programs_free) struct programs *programs = calloc(1, sizeof(*programs));
	if (!programs)
		return error_set(error, -ENOMEM, NULL, NULL, "out of memory");

	programs->walk_link_fd = programs->program_fds[PROGRAM_LISTED] = -1;
	libbpf_set_print(print_libbpf);

	int r = set_up(programs);
	if (r == -EPERM)
		return error_set(error, r, NULL, "run perfmond as root", "the daemon may not use BPF");
	if (r < 0 && access("/sys/kernel/btf/vmlinux", R_OK) < 0)
		return error_set(error, r, NULL, "use a kernel built with CONFIG_DEBUG_INFO_BTF",
				 "the kernel has no BTF, which the BPF programs need");
	if (r < 0)
		return error_set(error, r, NULL,
				 "use Linux 6.1 or later; PERFMOND_BPF_LOG=1 shows the kernel's reasons",
				 "the kernel refused the BPF programs (%s)", strerror(-r));

	*ret = MOVE(programs);
	return 0;
}

void programs_free(struct programs *programs)
{
	if (!programs)
		return;

	fd_close(&programs->walk_link_fd);
	if (programs->control)
		munmap(programs->control, sizeof(struct control));
	if (programs->lanes)
		munmap(programs->lanes, LANES * sizeof(struct lane));
	bpf_object__close(programs->listed);
	bpf_object__close(programs->sampler);
	free(programs);
}

int programs_attach_hook(const struct programs *programs, enum program hook)
{
	return bpf_raw_tracepoint_open(NULL, programs->program_fds[hook]);
}

int programs_attach_event(const struct programs *programs, int event_fd, uint32_t event_index)
{
	LIBBPF_OPTS(bpf_link_create_opts, options, .perf_event.bpf_cookie = event_index);

	return bpf_link_create(programs->program_fds[PROGRAM_SAMPLE], event_fd, BPF_PERF_EVENT, &options);
}

int programs_add_target(const struct programs *programs, enum target_key_kind kind, uint64_t id,
			uint64_t sessions)
{
	const struct target_key key = { .kind = kind, .id = id };
	uint64_t others = 0;

	bpf_map_lookup_elem(programs->map_fds[MAP_TARGETS], &key, &others);
	control_set(&programs->control->by_key[kind], sessions, true);
	sessions |= others;
	return bpf_map_update_elem(programs->map_fds[MAP_TARGETS], &key, &sessions, BPF_ANY);
}

void programs_remove_targets(const struct programs *programs, uint64_t sessions)
{
	const int fd = programs->map_fds[MAP_TARGETS];
	VECTOR(struct target_key) keys = { 0 };
	struct target_key key;

	/* From here on, no child inherits them. */
	for (enum target_key_kind kind = 0; kind < TARGET_KEY_KINDS; kind++)
		control_set(&programs->control->by_key[kind], sessions, false);

	/* An entry that vanishes sends the iteration back to the start, hence the bound. */
	for (const void *previous = NULL; keys.count < 8 * (size_t)MAX_TARGET_ENTRIES; previous = &key)
		if (bpf_map_get_next_key(fd, previous, &key) < 0 || VECTOR_PUSH(&keys, key) < 0)
			break;

	VECTOR_FOREACH(entry, &keys) {
		uint64_t wanted_by;

		if (bpf_map_lookup_elem(fd, entry, &wanted_by) < 0 || !(wanted_by & sessions))
			continue;
		wanted_by &= ~sessions;
		if (wanted_by)
			bpf_map_update_elem(fd, entry, &wanted_by, BPF_EXIST);
		else
			bpf_map_delete_elem(fd, entry);
	}
	VECTOR_DEINIT(&keys);
}
