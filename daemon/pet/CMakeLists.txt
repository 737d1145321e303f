add_library(perfmond_pet STATIC
  access.c
  stamp.c)
target_link_libraries(perfmond_pet PUBLIC perfmond_ring)
