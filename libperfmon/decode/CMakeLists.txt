add_library(perfmon_perf_data STATIC
  perf_file.c
  perf_format.c
  perf_order.c
  perf_sample.c
  perf_walk.c
  perf_writer.c
  spe_raw_reader.c
)
pkg_check_modules(ZSTD REQUIRED IMPORTED_TARGET libzstd)
target_link_libraries(perfmon_perf_data PUBLIC perfmon_profile PRIVATE PkgConfig::ZSTD)
