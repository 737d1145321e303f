add_subdirectory(unit)
add_subdirectory(workloads)
add_subdirectory(bench)
add_subdirectory(fuzz)
