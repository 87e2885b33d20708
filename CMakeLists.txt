cmake_minimum_required(VERSION 3.25)
project(reprise VERSION 0.1.0 LANGUAGES C CXX)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

set(LLAMA_SOURCE ${PROJECT_SOURCE_DIR}/.deps/llama.cpp CACHE PATH "Source of llama.cpp")
set(HIGHWAY_SOURCE ${PROJECT_SOURCE_DIR}/.deps/highway CACHE PATH "The folder that holds Highway's hwy/")
include(cmake/llama.cmake)
find_package(SQLite3 3.35 REQUIRED)
find_package(Threads REQUIRED)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
# GCC 12 sees an impossible overlap in std::string's own code.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_compile_options(-march=x86-64-v3)
endif()

set(REPRISE_SANITIZE "" CACHE STRING "Sanitizers for our own code, as for -fsanitize=")
if(REPRISE_SANITIZE)
  add_compile_options(-fsanitize=${REPRISE_SANITIZE} -fno-sanitize-recover=all -O1 -g1)
  add_link_options(-fsanitize=${REPRISE_SANITIZE})
endif()
if(REPRISE_SANITIZE STREQUAL "thread")
  # Our kernels synchronise through ggml's barrier, which the sanitizer must see.
  set_source_files_properties(${LLAMA_SOURCE}/ggml/src/ggml-cpu/ggml-cpu.c TARGET_DIRECTORY ggml-cpu
                              PROPERTIES COMPILE_OPTIONS -fsanitize=thread)
endif()

# A layer is a folder of src/, and can see only the layers and libraries that it names.
function(add_layer name)
  file(GLOB sources CONFIGURE_DEPENDS src/${name}/*.cpp)
  add_library(reprise-${name} STATIC ${sources})
  target_include_directories(reprise-${name} PUBLIC src)
  target_link_libraries(reprise-${name} ${ARGN})
endfunction()

add_layer(kernels PUBLIC ggml PRIVATE ggml-internals)
include(cmake/highway.cmake)
add_layer(store PRIVATE vendor::hash ${SQLite3_LIBRARIES})
target_include_directories(reprise-store SYSTEM PRIVATE ${SQLite3_INCLUDE_DIRS})
add_layer(cache PUBLIC reprise-store Threads::Threads)
add_layer(model PUBLIC reprise-kernels reprise-store llama-common PRIVATE llama-internals)
target_compile_definitions(reprise-model PUBLIC REPRISE_LLAMA_RELEASE="${LLAMA_RELEASE}")
add_layer(engine PUBLIC reprise-model reprise-cache)
add_layer(chat PUBLIC reprise-store llama-protocol)
add_layer(api PUBLIC reprise-engine reprise-chat PRIVATE cpp-httplib)

file(GLOB cli_sources CONFIGURE_DEPENDS src/cli/*.cpp)
add_executable(reprise ${cli_sources})
target_link_libraries(reprise PRIVATE reprise-api)
target_compile_definitions(reprise PRIVATE REPRISE_VERSION="${PROJECT_VERSION}")

include(cmake/install.cmake OPTIONAL)
add_subdirectory(bench EXCLUDE_FROM_ALL)
add_subdirectory(tests EXCLUDE_FROM_ALL)
