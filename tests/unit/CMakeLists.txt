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
