# The packets alone, which need no profile.
add_library(perfmon_spe STATIC
  spe.c
  spe_encode.c
  spe_names.c
)
target_link_libraries(perfmon_spe PUBLIC perfmon_base)
