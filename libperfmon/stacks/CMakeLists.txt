pkg_check_modules(LIBDW REQUIRED IMPORTED_TARGET GLOBAL libdw libelf)
pkg_check_modules(COMPRESSORS REQUIRED IMPORTED_TARGET liblzma libzstd zlib)
find_library(LIBIBERTY iberty REQUIRED)

add_library(perfmon_stacks STATIC
  address_space.c
  build_id.c
  debug_data.c
  debug_sections.c
  demangle.c
  elf_file.c
  expression.c
  go_table.c
  kernel_symbols.c
  $<IF:$<STREQUAL:${CMAKE_SYSTEM_PROCESSOR},aarch64>,machine_arm64.c,machine_x86_64.c>
  module.c
  sections.c
  stub_names.c
  source_map.c
  symbols.c
  unwind_entries.c
  unwind_go.c
  unwind_rule.c
  unwinder.c)
target_link_libraries(perfmon_stacks PUBLIC perfmon_base PkgConfig::LIBDW PRIVATE ${LIBIBERTY})
target_link_libraries(perfmon_stacks PRIVATE PkgConfig::COMPRESSORS)

add_library(perfmon_perf_import STATIC
  local_file.c
  perf_files.c
  perf_import.c
  perf_spe.c
  perf_stacks.c
  perf_tasks.c
  renaming.c
)
target_link_libraries(perfmon_perf_import PUBLIC perfmon_stacks perfmon_perf_data perfmon_profile)
