add_subdirectory(base)
add_subdirectory(varlink)
add_subdirectory(stacks)
