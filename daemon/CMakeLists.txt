include(embed.cmake)
include_directories(.)

add_library(perfmond_log STATIC log.c)
target_link_libraries(perfmond_log PUBLIC perfmon_base)

add_library(perfmond_threads STATIC errand.c thread.c)
target_link_libraries(perfmond_threads PUBLIC perfmon_base Threads::Threads)

add_subdirectory(bpf)
add_subdirectory(ring)
add_subdirectory(pet)
