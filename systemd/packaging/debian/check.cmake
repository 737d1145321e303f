# CPack reads this before it packs.
if(NOT CPACK_CONFIGURED_PREFIX STREQUAL "/usr")
  message(FATAL_ERROR "This build's paths are under ${CPACK_CONFIGURED_PREFIX}, and a package's must be under /usr. "
    "Configure with -DCMAKE_INSTALL_PREFIX=/usr, and build again.")
endif()
if(NOT CPACK_PACKAGE_CONTACT)
  message(FATAL_ERROR "A package needs a maintainer, and git named none. "
    "Configure with -DCPACK_PACKAGE_CONTACT='NAME <ADDRESS>'.")
endif()
