# The public API. perfmon-client links the same objects, so that it runs wherever it is copied.
add_library(perfmon_client OBJECT
  buffer_reader.c
  connection.c
  counters.c
  failure.c
  history.c
  recording.c
  request.c
  session.c
  writer.c)
target_link_libraries(perfmon_client PUBLIC perfmon_profile perfmon_varlink)

set(version_script ${CMAKE_CURRENT_SOURCE_DIR}/libperfmon.map)
add_library(perfmon SHARED)
target_link_libraries(perfmon PRIVATE perfmon_client)
target_include_directories(perfmon INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/../include>)
target_link_options(perfmon PRIVATE -Wl,--version-script=${version_script})
set_target_properties(perfmon PROPERTIES
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}
  LINK_DEPENDS ${version_script})
install(TARGETS perfmon EXPORT libperfmon INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ../include/libperfmon TYPE INCLUDE)
