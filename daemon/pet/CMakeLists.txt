add_library(perfmond_pet STATIC
  access.c
  proc/lack.c
  proc/look.c
  proc/look_errand.c
  proc/watchlist.c
  proc/sighting.c
  proc/stacks.c
  proc/suspension.c
  proc/holder.c
  proc/watch.c
  procfs.c
  stamp.c)
  stamp.c
  task_files.c)
  cost.c
  kernel.c
  lanes.c
  pet.c
  schedule.c
  stamp.c
  task_files.c
)
target_link_libraries(perfmond_pet PUBLIC perfmond_ring)
