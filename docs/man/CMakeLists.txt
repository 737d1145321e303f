# Each page is NAME.in, with its reference part made from what it describes.
file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/libperfmon/include/libperfmon/*.h)
file(GLOB filters *.awk)

function(manual_page name section)
  set(page ${name}.${section})
  add_custom_command(OUTPUT ${page}
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/generate ${page} ${PROJECT_VERSION} ${ARGN}
    DEPENDS generate ${page}.in ${filters} ${ARGN}
    VERBATIM)
  add_custom_target(manual-${name} ALL DEPENDS ${page})
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${page} DESTINATION ${CMAKE_INSTALL_MANDIR}/man${section})
endfunction()

# Another architecture's programs cannot be asked for their help, so their pages refer to it.
if(NOT CMAKE_CROSSCOMPILING)
  set(client $<TARGET_FILE:perfmon-client>)
  set(daemon $<TARGET_FILE:perfmond>)
endif()
manual_page(perfmon-client 1 ${client})
manual_page(libperfmon 3 ${headers})
manual_page(perfmond.conf 5 ${PROJECT_SOURCE_DIR}/systemd/perfmond.conf)
manual_page(perfmond 8 ${daemon})
