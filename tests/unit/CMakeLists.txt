# Each test_NAME.c is a cmocka program, built as tests/unit/test_NAME.
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

function(unit_test name)
  add_executable(test_${name} test_${name}.c)
  target_link_libraries(test_${name} PRIVATE ${ARGN} PkgConfig::CMOCKA)
endfunction()

unit_test(base perfmon_base)
unit_test(server perfmond_server)
unit_test(spelling perfmon_base)
unit_test(fallback perfmond_pet)

add_library(own_stack STATIC own_stack.c)
target_include_directories(own_stack PUBLIC .)
target_link_libraries(own_stack PUBLIC perfmon_stacks Threads::Threads)
add_library(worker_driver STATIC worker_driver.c)
target_link_libraries(worker_driver PUBLIC own_stack perfmond_worker PkgConfig::CMOCKA)
unit_test(symbols perfmon_stacks)
unit_test(unwinder own_stack)
unit_test(worker worker_driver)
unit_test(profile perfmon_client perfmon_views)
