pkg_check_modules(ZSTD REQUIRED IMPORTED_TARGET libzstd)
add_library(perfmond_session STATIC
  alarms.c
  aux_tap.c
  backlog.c
  caller.c
  code_maps.c
  conduit.c
  cgroup_names.c
  jit_maps.c
  lacks.c
  courier.c
  kernel_code.c
  cpu_buffers.c
  debug_desk.c
  debug_search.c
  deadlock_probe.c
  engine.c
  feed.c
  files.c
  governor.c
  history.c
  history_dump.c
  history_saver.c
  history_store.c
  history_triggers.c
  opener.c
  processes.c
  pursuit.c
  record_circle.c
  router.c
  routing.c
  session.c
  session_output.c
  sessions.c
  settings.c
  summary.c
  timebases.c
  survey.c
  tally.c
  tally_result.c
  target_open.c
  targets.c
  thread_meter.c
  vigil.c
  workers.c
)
target_link_libraries(perfmond_session PUBLIC perfmond_link perfmond_log perfmond_pet perfmon_stacks)
target_link_libraries(perfmond_session PUBLIC perfmond_quota)
target_link_libraries(perfmond_session PRIVATE perfmon_profile PkgConfig::ZSTD)
