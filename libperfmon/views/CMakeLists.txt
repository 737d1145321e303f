add_library(perfmon_views STATIC
  blame.c
  counts.c
  export.c
  flame.c
  flame_svg.c
  folded.c
  gist.c
  groups.c
  holdups.c
  hot_spots.c
  machine.c
  live.c
  outline.c
  page.c
  page_findings.c
  page_rows.c
  perf_data.c
  perf_places.c
  place_sums.c
  quality.c
  report_json.c
  sessions.c
  spe_findings.c
  spe_json.c
  spe_records.c
  spe_summary.c
  stacks.c
  summary.c
  verdict.c
  wait_class.c
  text.c)
target_link_libraries(perfmon_views PUBLIC perfmon_profile)
target_link_libraries(perfmon_views PRIVATE perfmon_perf_import)
include(page/page.cmake)
