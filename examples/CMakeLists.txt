add_executable(example-client client.c)
target_link_libraries(example-client PRIVATE perfmon perfmond_flags)
set_target_properties(example-client PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_executable(example-buffers buffers.c)
target_link_libraries(example-buffers PRIVATE perfmon perfmond_flags)
set_target_properties(example-buffers PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(example-count count.c)
target_link_libraries(example-count PRIVATE perfmon perfmond_flags)
set_target_properties(example-count PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(example-self self.c)
target_link_libraries(example-self PRIVATE perfmon perfmond_flags)
set_target_properties(example-self PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(example-look-back look-back.c)
target_link_libraries(example-look-back PRIVATE perfmon perfmond_flags)
set_target_properties(example-look-back PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
