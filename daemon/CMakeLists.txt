include(embed.cmake)
include_directories(.)
