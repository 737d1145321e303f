include(embed.cmake)
include_directories(.)
pkg_check_modules(SYSTEMD REQUIRED IMPORTED_TARGET libsystemd)

add_library(perfmond_log STATIC log.c)
target_link_libraries(perfmond_log PUBLIC perfmon_base)

add_library(perfmond_threads STATIC errand.c task_files.c thread.c)
target_link_libraries(perfmond_threads PUBLIC perfmon_base Threads::Threads)

add_subdirectory(bpf)
add_subdirectory(pmu)
add_subdirectory(worker)
add_subdirectory(ring)
add_subdirectory(pet)
add_subdirectory(session)
add_subdirectory(server)

add_executable(perfmond lifetime.c main.c options.c)
target_link_libraries(perfmond PRIVATE perfmond_methods perfmond_worker)
