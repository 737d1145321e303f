pkg_check_modules(ZSTD REQUIRED IMPORTED_TARGET libzstd)
pkg_check_modules(LIBSECCOMP REQUIRED IMPORTED_TARGET GLOBAL libseccomp)

# The worker process.
add_library(perfmond_worker STATIC
  account.c
  call_tree.c
  catalog.c
  channel.c
  collector.c
  debug_link.c
  deadlocks.c
  emit.c
  excerpt.c
  excerpt_select.c
  excerpt_source.c
  excerpt_tables.c
  excerpt_timeline.c
  stamps.c
  jit_map.c
  placement.c
  python_frames.c
  runtime_frames.c
  roster.c
  rows.c
  sandbox.c
  service.c
  snapshot.c
  spe_intake.c
  timeline.c
  tracer.c
  wait_words.c
  waits.c
  worker.c)
target_include_directories(perfmond_worker PUBLIC ..)
if(PERFMOND_SANITIZE)
  target_compile_definitions(perfmond_worker PRIVATE PERFMOND_SANITIZED)
endif()
target_link_libraries(perfmond_worker PUBLIC perfmon_profile perfmon_stacks PRIVATE PkgConfig::LIBSECCOMP)
target_link_libraries(perfmond_worker PRIVATE perfmond_pet PkgConfig::ZSTD)

# The daemon's end of it.
add_library(perfmond_link STATIC link.c link_outbox.c packet.c)
target_include_directories(perfmond_link PUBLIC ..)
target_link_libraries(perfmond_link PUBLIC perfmon_base PkgConfig::SYSTEMD)
