add_executable(perfmon-client
  arguments.c
  call.c
  child.c
  cli.c
  export.c
  interrupt.c
  link.c
  main.c
  progress.c
  record.c
  recorder.c
  report.c
  sessions.c
  stacks.c
  target.c)
target_link_libraries(perfmon-client PRIVATE perfmon_client perfmon_views)
