add_library(perfmond_server STATIC
  audit.c
  call.c
  connection.c
  errors.c
  listener.c
  parameters.c
  peer.c
  registry.c
  request.c
  server.c
  turns.c
  unit_lookup.c
  unit_target.c
  service.c)
embed_file(perfmond_server service_description ${PROJECT_SOURCE_DIR}/proto/org.varlink.service.varlink)
target_link_libraries(perfmond_server PUBLIC perfmond_config perfmond_log perfmon_varlink PkgConfig::SYSTEMD)
target_link_libraries(perfmond_server PUBLIC perfmond_quota)
target_include_directories(perfmond_server PUBLIC ..)

add_library(perfmond_methods STATIC
  count_stream.c
  counters.c
  counting.c
  counting_events.c
  counting_registers.c
  loans.c
  doctor.c
  profiler.c
  profiler_aux.c
  profiler_buffers.c
  profiler_dump.c
  profiler_session.c
  profiler_settings.c
  target_parameter.c
  profiler_spe.c
  sources.c
)
embed_file(perfmond_methods counters_description ${PROJECT_SOURCE_DIR}/proto/io.perfmond.counters.varlink)
embed_file(perfmond_methods profiler_description ${PROJECT_SOURCE_DIR}/proto/io.perfmond.profiler.varlink)
embed_file(perfmond_methods sources_description ${PROJECT_SOURCE_DIR}/proto/io.perfmond.sources.varlink)
target_link_libraries(perfmond_methods PUBLIC perfmond_server perfmond_session)
