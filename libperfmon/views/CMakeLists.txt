add_library(perfmon_views STATIC
  blame.c
  counts.c
  diff.c
  export.c
  flame.c
  flame_svg.c
  folded.c
  function_table.c
  function_tree.c
  functions.c
  gist.c
  groups.c
  holdups.c
  gzip.c
  hot_spots.c
  machine.c
  live.c
  outline.c
  page.c
  page_findings.c
  page_rows.c
  perf_data.c
  perf_places.c
  perf_script.c
  place_sums.c
  pprof.c
  quality.c
  report_json.c
  sessions.c
  spe_findings.c
  spe_json.c
  spe_records.c
  spe_summary.c
  speedscope.c
  stacks.c
  stacks_reply.c
  summary.c
  summary_plan.c
  thread_stacks.c
  verdict.c
  verdict_json.c
  verdict_text.c
  wait_class.c
  wait_notes.c
  text.c)
pkg_check_modules(ZLIB REQUIRED IMPORTED_TARGET zlib)
target_link_libraries(perfmon_views PRIVATE PkgConfig::ZLIB)
target_link_libraries(perfmon_views PUBLIC perfmon_profile)
target_link_libraries(perfmon_views PRIVATE perfmon_perf_import)
include(page/page.cmake)
