add_library(perfmon_base STATIC
  base64.c
  buffer.c
  error.c
  id_map.c
  interner.c
  json.c
  spelling.c
  utf8.c
  vector.c)
target_include_directories(perfmon_base PUBLIC .. ../include)
target_link_libraries(perfmon_base PUBLIC perfmond_flags PkgConfig::JANSSON)
