pkg_check_modules(ZSTD REQUIRED IMPORTED_TARGET libzstd)

# SPE packets alone. A recording holds its single records in that form.
add_library(perfmon_spe STATIC
  spe.c
  spe_encode.c
  spe_names.c
)
target_link_libraries(perfmon_spe PUBLIC perfmon_base)

add_library(perfmon_profile STATIC
  account.c
  chunk.c
  chunk_columns.c
  chunk_rows.c
  filter.c
  json_build.c
  json_scan.c
  forget.c
  life.c
  narrowing.c
  output_file.c
  profile.c
  reader.c
  spe_chunk_reader.c
  spe_chunk_writer.c
  spe_lines.c
  spe_sums.c
  spe_tally.c
  writer.c)
target_link_libraries(perfmon_profile PUBLIC perfmon_base PRIVATE PkgConfig::ZSTD)
target_link_libraries(perfmon_profile PUBLIC perfmon_spe)
