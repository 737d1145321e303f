add_library(perfmond_pmu STATIC
  cgroup.c
  cpus.c
  meter.c
)
target_link_libraries(perfmond_pmu PUBLIC perfmond_threads)
