add_library(perfmond_pet STATIC
  access.c
  cost.c
  kernel.c
  lanes.c
  pet.c
  procfs.c
  schedule.c
  stamp.c
)
target_link_libraries(perfmond_pet PUBLIC perfmond_ring)
