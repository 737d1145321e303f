add_library(perfmon_stacks STATIC
  address_space.c)
target_link_libraries(perfmon_stacks PUBLIC perfmon_base)
