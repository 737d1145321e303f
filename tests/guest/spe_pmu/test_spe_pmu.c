/*
 * A stand-in for Arm SPE, which QEMU lacks. FOR THE TEST GUEST ONLY. It registers PMUs with SPE's sysfs
 * files, and a timer writes SPE records about the interrupted code through the kernel's own AUX ring.
 *
 * A record is a load from the stack. A thread that holds PLANT_MARK in x27 is taken to be storing to the
 * address in x28, which another core has just had.
 */
#include <clocksource/arm_arch_timer.h>
#include <linux/hrtimer.h>
#include <linux/module.h>
#include <linux/perf_event.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>

#define MAX_CPUS 8
#define RECORD_BYTES 64
#define PARTIAL_BYTES 20
#define MIN_INTERVAL 512
#define NS_PER_OPERATION 100
#define PLANT_MARK 0x5be5be

#define TS_ENABLE BIT_ULL(0)
#define PA_ENABLE BIT_ULL(1)
#define BRANCH_FILTER BIT_ULL(32)
#define LOAD_FILTER BIT_ULL(33)
#define STORE_FILTER BIT_ULL(34)
#define RESERVED_EVENTS BIT_ULL(0)

static uint pmus = 2;
module_param(pmus, uint, 0444);
MODULE_PARM_DESC(pmus, "1 or 2 PMUs, which share out the CPUs");
static bool context = true;
module_param(context, bool, 0644);
MODULE_PARM_DESC(context, "write context packets");
static bool partial;
module_param(partial, bool, 0644);
MODULE_PARM_DESC(partial, "cut off the record that reaches the buffer's limit");
static bool collide;
module_param(collide, bool, 0644);
MODULE_PARM_DESC(collide, "report a collision with every span");
static bool sequence;
module_param(sequence, bool, 0644);
MODULE_PARM_DESC(sequence, "the data address is (cpu + 1) << 32 | the record's number on its CPU");
static uint burst = 1;
module_param(burst, uint, 0644);
MODULE_PARM_DESC(burst, "records for each tick");
static char only[TASK_COMM_LEN];
module_param_string(only, only, sizeof(only), 0644);
MODULE_PARM_DESC(only, "sample only threads whose names start with this");
static ulong written[MAX_CPUS];
module_param_array(written, ulong, NULL, 0444);
MODULE_PARM_DESC(written, "whole records on each CPU, since its event was opened");

struct area {
	u8 *base;
	u64 size;
	bool snapshot;
};

struct unit {
	struct hrtimer timer;
	struct perf_event *event;
	struct perf_output_handle handle;
	bool writing; /* between perf_aux_output_begin() and _end() */
	u64 start, at, limit;
};
static DEFINE_PER_CPU(struct unit, units);

struct test_pmu {
	struct pmu pmu;
	cpumask_t cpus;
};
static struct test_pmu devices[2];

static void pad(struct unit *unit, struct area *area, u64 bytes)
{
	memset(area->base + unit->handle.head % area->size, 0, bytes);
	if (area->snapshot)
		unit->handle.head = (unit->handle.head + bytes) % area->size;
	else
		perf_aux_output_skip(&unit->handle, bytes);
}

/* As hardware does, it writes aligned records up to a limit on a page boundary. 0 if there is no room. */
static u64 find_limit(struct unit *unit, struct area *area)
{
	struct perf_output_handle *handle = &unit->handle;
	u64 misalignment = -handle->head % RECORD_BYTES, end;

	if (area->snapshot)
		return round_down(handle->head % area->size, area->size / 2) + area->size / 2;
	if (misalignment)
		pad(unit, area, min_t(u64, misalignment, handle->size));

	end = round_down(handle->head + handle->size, PAGE_SIZE);
	end = min_t(u64, end, round_down(handle->head, area->size) + area->size);
	if (handle->wakeup > handle->head)
		end = min_t(u64, end, round_up(handle->wakeup, PAGE_SIZE));
	if (end > handle->head)
		return handle->head % area->size + (end - handle->head);
	pad(unit, area, handle->size);
	return 0;
}

static void begin_span(struct unit *unit)
{
	struct area *area = perf_aux_output_begin(&unit->handle, unit->event);

	if (!area) {
		unit->event->hw.state |= PERF_HES_STOPPED;
		return;
	}
	unit->limit = find_limit(unit, area);
	unit->start = unit->at = unit->handle.head % area->size;
	unit->writing = unit->limit != 0;
	if (unit->writing)
		return;
	perf_aux_output_flag(&unit->handle, PERF_AUX_FLAG_TRUNCATED);
	perf_aux_output_end(&unit->handle, 0);
}

static void end_span(struct unit *unit, u64 flags)
{
	struct area *area = perf_get_aux(&unit->handle);

	if (collide && unit->at > unit->start)
		flags |= PERF_AUX_FLAG_COLLISION;
	if (flags)
		perf_aux_output_flag(&unit->handle, flags);
	if (area->snapshot)
		unit->handle.head = unit->at % area->size;
	perf_aux_output_end(&unit->handle, unit->at - unit->start);
	unit->writing = false;
}

static u8 *put(u8 *to, u8 header, u64 payload, size_t bytes)
{
	*to = header;
	memcpy(to + 1, &payload, bytes);
	return to + 1 + bytes;
}

/* False if a filter drops it. */
static bool compose(u8 record[RECORD_BYTES], const struct perf_event_attr *attr, struct pt_regs *regs)
{
	const u64 address_mask = GENMASK_ULL(55, 0), non_secure = BIT_ULL(63);
	const u64 filters = attr->config & (BRANCH_FILTER | LOAD_FILTER | STORE_FILTER);
	const bool planted = user_mode(regs) && regs->regs[27] == PLANT_MARK;
	/* Retired, L1 access and TLB access; planted, an L1 refill too. */
	const u64 events = planted ? 0x1e : 0x16, latency = planted ? 200 : 10;
	const int cpu = smp_processor_id();
	u64 address = planted ? regs->regs[28] : regs->sp;
	u8 *to = record;

	if ((filters && !(filters & (planted ? STORE_FILTER : LOAD_FILTER))) || latency < attr->config2 ||
	    (attr->config1 & ~events))
		return false;
	if (sequence)
		address = (u64)(cpu + 1) << 32 | written[cpu];

	memset(record, 0, RECORD_BYTES);
	to = put(to, 0xb0, (regs->pc & address_mask) | (u64)!user_mode(regs) << 61 | non_secure, 8);
	if (context)
		to = put(to, 0x64, task_pid_nr(current), 4);
	to = put(to, 0x49, planted, 1);
	to = put(to, 0x52, events, 2);
	to = put(to, 0x99, 4, 2);
	to = put(to, 0x98, latency, 2);
	to = put(to, 0xb2, address & address_mask, 8);
	to = put(to, 0x9a, 1, 2);
	if (attr->config & PA_ENABLE)
		to = put(to, 0xb3, (address & GENMASK_ULL(31, 0)) | non_secure, 8);
	put(to, 0x43, planted ? 0x9 : 0x0, 1);
	if (attr->config & TS_ENABLE)
		put(record + RECORD_BYTES - 9, 0x71, arch_timer_read_counter(), 8);
	else
		record[RECORD_BYTES - 1] = 0x01;
	return true;
}

static void write_record(struct unit *unit, struct pt_regs *regs)
{
	struct area *area = perf_get_aux(&unit->handle);
	u8 record[RECORD_BYTES], *to = area->base + unit->at;

	if (!compose(record, &unit->event->attr, regs))
		return;
	unit->at += RECORD_BYTES;
	if (unit->at == unit->limit && partial && !area->snapshot) {
		memset(to, 0, RECORD_BYTES);
		memcpy(to + RECORD_BYTES - PARTIAL_BYTES, record, PARTIAL_BYTES);
		/* The kernel disables the event for this. */
		end_span(unit, PERF_AUX_FLAG_PARTIAL | PERF_AUX_FLAG_TRUNCATED);
		return;
	}
	memcpy(to, record, RECORD_BYTES);
	written[smp_processor_id()]++;
	if (unit->at == unit->limit) {
		end_span(unit, 0);
		begin_span(unit);
	}
}

static ktime_t tick_of(const struct perf_event *event)
{
	return max_t(u64, event->attr.sample_period & 0xffffff00, MIN_INTERVAL) * NS_PER_OPERATION;
}

static enum hrtimer_restart on_tick(struct hrtimer *timer)
{
	struct unit *unit = container_of(timer, struct unit, timer);
	const struct perf_event_attr *attr = &unit->event->attr;
	struct pt_regs *regs = get_irq_regs();
	uint i;

	if (regs && !is_idle_task(current) &&
	    !(user_mode(regs) ? attr->exclude_user : attr->exclude_kernel) &&
	    !strncmp(current->comm, only, strcspn(only, "\n")))
		for (i = 0; i < burst && unit->writing; i++)
			write_record(unit, regs);
	if (!unit->writing)
		return HRTIMER_NORESTART;
	hrtimer_forward_now(timer, tick_of(unit->event));
	return HRTIMER_RESTART;
}

static void start(struct perf_event *event, int flags)
{
	struct unit *unit = this_cpu_ptr(&units);

	event->hw.state = 0;
	unit->event = event;
	begin_span(unit);
	if (unit->writing)
		hrtimer_start(&unit->timer, tick_of(event), HRTIMER_MODE_REL_PINNED_HARD);
}

static void stop(struct perf_event *event, int flags)
{
	struct unit *unit = this_cpu_ptr(&units);

	hrtimer_try_to_cancel(&unit->timer);
	if (unit->writing)
		end_span(unit, 0);
	event->hw.state |= PERF_HES_STOPPED | PERF_HES_UPTODATE;
}

static bool serves(const struct perf_event *event, int cpu)
{
	return cpumask_test_cpu(cpu, &container_of(event->pmu, struct test_pmu, pmu)->cpus);
}

static int add(struct perf_event *event, int flags)
{
	if (!serves(event, smp_processor_id()))
		return -ENOENT;
	event->hw.state = PERF_HES_STOPPED | PERF_HES_UPTODATE;
	if (!(flags & PERF_EF_START))
		return 0;
	start(event, 0);
	return event->hw.state & PERF_HES_STOPPED ? -EINVAL : 0;
}

static void read_nothing(struct perf_event *event)
{
}

static int event_init(struct perf_event *event)
{
	if (event->attr.type != event->pmu->type || (event->cpu >= 0 && !serves(event, event->cpu)))
		return -ENOENT;
	if (event->attr.exclude_idle || (event->attr.config1 & RESERVED_EVENTS))
		return -EOPNOTSUPP;
	return event->attr.freq ? -EINVAL : 0;
}

static void *setup_aux(struct perf_event *event, void **addresses, int count, bool snapshot)
{
	struct page **pages = kcalloc(count, sizeof(*pages), GFP_KERNEL);
	struct area *area = kzalloc(sizeof(*area), GFP_KERNEL);
	int i;

	for (i = 0; pages && i < count; i++)
		pages[i] = virt_to_page(addresses[i]);
	if (pages && area && count >= 2)
		*area = (struct area){ vmap(pages, count, VM_MAP, PAGE_KERNEL), count * PAGE_SIZE, snapshot };
	kfree(pages);
	if (!area || !area->base) {
		kfree(area);
		return NULL;
	}
	if (event->cpu >= 0)
		written[event->cpu] = 0;
	return area;
}

static void free_aux(void *area)
{
	vunmap(((struct area *)area)->base);
	kfree(area);
}

PMU_FORMAT_ATTR(ts_enable, "config:0");
PMU_FORMAT_ATTR(pa_enable, "config:1");
PMU_FORMAT_ATTR(pct_enable, "config:2");
PMU_FORMAT_ATTR(jitter, "config:16");
PMU_FORMAT_ATTR(branch_filter, "config:32");
PMU_FORMAT_ATTR(load_filter, "config:33");
PMU_FORMAT_ATTR(store_filter, "config:34");
PMU_FORMAT_ATTR(event_filter, "config1:0-63");
PMU_FORMAT_ATTR(min_latency, "config2:0-11");
PMU_FORMAT_ATTR(min_interval, __stringify(MIN_INTERVAL));
PMU_FORMAT_ATTR(count_size, "12");

static ssize_t cpumask_show(struct device *device, struct device_attribute *attribute, char *text)
{
	struct pmu *pmu = dev_get_drvdata(device);

	return cpumap_print_to_pagebuf(true, text, &container_of(pmu, struct test_pmu, pmu)->cpus);
}
static DEVICE_ATTR_RO(cpumask);

static struct attribute *formats[] = {
	&format_attr_ts_enable.attr,     &format_attr_pa_enable.attr,
	&format_attr_pct_enable.attr,    &format_attr_jitter.attr,
	&format_attr_branch_filter.attr, &format_attr_load_filter.attr,
	&format_attr_store_filter.attr,  &format_attr_event_filter.attr,
	&format_attr_min_latency.attr,   NULL,
};
static struct attribute *caps[] = { &format_attr_min_interval.attr, &format_attr_count_size.attr, NULL };
static struct attribute *files[] = { &dev_attr_cpumask.attr, NULL };
static const struct attribute_group format_group = { .name = "format", .attrs = formats };
static const struct attribute_group caps_group = { .name = "caps", .attrs = caps };
static const struct attribute_group file_group = { .attrs = files };
static const struct attribute_group *groups[] = { &format_group, &caps_group, &file_group, NULL };

/* It has no exit function, so it stays until the guest ends. */
static int __init load(void)
{
	static const char *const names[] = { "arm_spe_0", "arm_spe_1" };
	int cpu, r = 0;
	uint i;

	if (pmus < 1 || pmus > ARRAY_SIZE(devices) || nr_cpu_ids > MAX_CPUS)
		return -EINVAL;
	for_each_possible_cpu(cpu)
	{
		struct unit *unit = per_cpu_ptr(&units, cpu);

		hrtimer_init(&unit->timer, CLOCK_MONOTONIC, HRTIMER_MODE_REL_PINNED_HARD);
		unit->timer.function = on_tick;
		cpumask_set_cpu(cpu, &devices[cpu % pmus].cpus);
	}
	for (i = 0; r == 0 && i < pmus; i++) {
		devices[i].pmu = (struct pmu){
			.module = THIS_MODULE,
			.capabilities = PERF_PMU_CAP_EXCLUSIVE | PERF_PMU_CAP_ITRACE,
			.attr_groups = groups,
			.task_ctx_nr = perf_sw_context,
			.event_init = event_init,
			.add = add,
			.del = stop,
			.start = start,
			.stop = stop,
			.read = read_nothing,
			.setup_aux = setup_aux,
			.free_aux = free_aux,
		};
		r = perf_pmu_register(&devices[i].pmu, names[i], -1);
	}
	return r;
}
module_init(load);

MODULE_DESCRIPTION("A stand-in for Arm SPE, for perfmond's tests");
MODULE_LICENSE("Dual MIT/GPL");
