# The packets alone, which need no profile.
add_library(perfmon_spe STATIC
  spe.c
  spe_encode.c
  spe_names.c
)
target_link_libraries(perfmon_spe PUBLIC perfmon_base)

add_library(perfmon_perf_data STATIC
  perf_file.c
  perf_format.c
  perf_order.c
  perf_sample.c
  perf_walk.c
  perf_writer.c
)
pkg_check_modules(ZSTD REQUIRED IMPORTED_TARGET libzstd)
target_link_libraries(perfmon_perf_data PUBLIC perfmon_profile PRIVATE PkgConfig::ZSTD)
