add_library(perfmond_pet STATIC
  access.c
  cost.c
  kernel.c
  lanes.c
  lock_watch.c
  pet.c
  proc/holder.c
  proc/lack.c
  proc/look.c
  proc/look_errand.c
  proc/memos.c
  proc/sighting.c
  proc/stacks.c
  proc/suspension.c
  proc/watch.c
  proc/watchlist.c
  procfs.c
  schedule.c
  stack_hole.c
  stack_parts.c
  stamp.c
)
target_link_libraries(perfmond_pet PUBLIC perfmond_ring)
