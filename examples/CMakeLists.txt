add_executable(example-client client.c)
target_link_libraries(example-client PRIVATE perfmon perfmond_flags)
set_target_properties(example-client PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
