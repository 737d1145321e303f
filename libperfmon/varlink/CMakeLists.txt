add_library(perfmon_varlink STATIC
  address.c
  descriptors.c
  input.c
  output.c)
target_link_libraries(perfmon_varlink PUBLIC perfmon_base)
