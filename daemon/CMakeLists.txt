include_directories(.)
