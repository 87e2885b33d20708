# Writes the files of src/page as string literals, for src/api/page.cpp to include.

file(GLOB page_files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/src/page src/page/*.*)
set(page_entries "")
foreach(name ${page_files})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS src/page/${name})
  file(READ src/page/${name} bytes HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${bytes}")
  string(APPEND page_entries "{\"${name}\", \"${bytes}\"sv},\n")
endforeach()
file(GENERATE OUTPUT page/page_files.inc CONTENT "${page_entries}")
target_include_directories(reprise-api PRIVATE ${PROJECT_BINARY_DIR}/page)
