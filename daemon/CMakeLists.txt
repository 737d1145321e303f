include(embed.cmake)
include_directories(.)
pkg_check_modules(SYSTEMD REQUIRED IMPORTED_TARGET libsystemd)

add_library(perfmond_log STATIC log.c)
target_link_libraries(perfmond_log PUBLIC perfmon_base)

pkg_check_modules(INIH REQUIRED IMPORTED_TARGET inih)
add_library(perfmond_config STATIC config.c config_file.c config_value.c)
target_link_libraries(perfmond_config PUBLIC perfmon_base PRIVATE PkgConfig::INIH)
target_include_directories(perfmond_config PUBLIC .)
target_compile_definitions(perfmond_config PUBLIC PERFMOND_CONFIG_PATH="/etc/perfmond.conf")

add_library(perfmond_threads STATIC errand.c keeper.c pulse.c task_files.c thread.c)
target_link_libraries(perfmond_threads PUBLIC perfmond_log Threads::Threads)

add_library(perfmond_quota STATIC quota.c)
target_link_libraries(perfmond_quota PUBLIC perfmond_config Threads::Threads)

add_subdirectory(bpf)
add_subdirectory(pmu)
add_subdirectory(worker)
add_subdirectory(ring)
add_subdirectory(pet)
add_subdirectory(session)
add_subdirectory(server)

add_executable(perfmond config_reload.c lifetime.c main.c options.c supervision.c)
target_link_libraries(perfmond PRIVATE perfmond_methods perfmond_worker)
