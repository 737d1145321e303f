pkg_check_modules(ZSTD REQUIRED IMPORTED_TARGET libzstd)

add_library(perfmon_profile STATIC
  account.c
  chunk.c
  chunk_columns.c
  chunk_rows.c
  json_scan.c
  life.c
  output_file.c
  profile.c
  reader.c
  spe_chunk_reader.c
  spe_chunk_writer.c
  spe_lines.c
  spe_raw_reader.c
  spe_sums.c
  spe_tally.c
  writer.c)
target_link_libraries(perfmon_profile PUBLIC perfmon_base PRIVATE PkgConfig::ZSTD)
target_link_libraries(perfmon_profile PUBLIC perfmon_spe)
