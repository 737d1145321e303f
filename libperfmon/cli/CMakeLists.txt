add_executable(perfmon-client
  arguments.c
  call.c
  child.c
  cli.c
  debuginfod.c
  diff.c
  doctor.c
  dump.c
  events.c
  export.c
  input.c
  interrupt.c
  jvm_map.c
  link.c
  listing.c
  main.c
  naming.c
  progress.c
  record.c
  record_stream.c
  record_spe.c
  recorder.c
  report.c
  selection.c
  serve.c
  serve/gate.c
  serve/http.c
  serve/ledger.c
  serve/meter.c
  serve/metrics.c
  serve/scrape.c
  serve/tap.c
  sessions.c
  sources.c
  stacks.c
  stat.c
  top.c
  top_screen.c
  target.c)
target_link_libraries(perfmon-client PRIVATE perfmon_client perfmon_views)
target_link_libraries(perfmon-client PRIVATE perfmon_perf_import)
pkg_check_modules(NCURSES REQUIRED IMPORTED_TARGET ncursesw)
target_link_libraries(perfmon-client PRIVATE PkgConfig::NCURSES)
# Only its header: `serve` loads the library when it runs.
find_path(MICROHTTPD_HEADERS microhttpd.h REQUIRED)
target_include_directories(perfmon-client SYSTEM PRIVATE ${MICROHTTPD_HEADERS})
target_link_libraries(perfmon-client PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
