add_library(perfmond_pmu STATIC
  cgroup.c
  claim.c
  cpus.c
  event.c
  event_catalog.c
  event_generic.c
  event_modifiers.c
  event_name.c
  event_pfm.c
  event_refusal.c
  event_terms.c
  field.c
  layout.c
  mistakes.c
  pfm_library.c
  resctrl.c
  resctrl_members.c
  resctrl_meter.c
  source.c
  source_reader.c
  spe.c
  sysfs.c
  tracefs.c
  census.c
  counter.c
  cpu_meter.c
  meter.c
  task_counters.c
  task_meter.c
)
target_link_libraries(perfmond_pmu PUBLIC perfmond_threads)
# Only its header: the library is loaded when it is needed.
find_path(PFM_HEADERS perfmon/pfmlib_perf_event.h REQUIRED)
target_include_directories(perfmond_pmu SYSTEM PRIVATE ${PFM_HEADERS})
target_link_libraries(perfmond_pmu PRIVATE ${CMAKE_DL_LIBS})
target_include_directories(perfmond_pmu PUBLIC ..)
target_link_libraries(perfmond_pmu PRIVATE perfmond_log)
target_link_libraries(perfmond_pmu PUBLIC perfmond_quota)
