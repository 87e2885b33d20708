# llama.cpp as static libraries, and the targets through which Reprise sees it.

set(BUILD_SHARED_LIBS OFF)
set(LLAMA_BUILD_COMMON ON CACHE BOOL "")
set(LLAMA_BUILD_MTMD ON CACHE BOOL "")
set(LLAMA_BUILD_IS_DEV OFF CACHE BOOL "")

# One ggml-cpu at the AVX2 baseline. Wider instructions are used by our own kernels, which choose at run time.
set(GGML_NATIVE OFF CACHE BOOL "")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  foreach(feature SSE42 AVX AVX2 BMI2 FMA F16C)
    set(GGML_${feature} ON CACHE BOOL "")
  endforeach()
endif()
# BLAS would take large products only, and so give them other sums than small ones.
set(GGML_BLAS OFF CACHE BOOL "")
set(GGML_OPENMP OFF CACHE BOOL "")
# A remote device also stands in for a GPU in the tests.
set(GGML_RPC ON CACHE BOOL "")
set(GGML_RPC_RDMA OFF CACHE BOOL "")

add_subdirectory(${LLAMA_SOURCE} llama.cpp EXCLUDE_FROM_ALL SYSTEM)
get_directory_property(LLAMA_RELEASE DIRECTORY ${LLAMA_SOURCE} DEFINITION LLAMA_VERSION)
foreach(tool quantize llama-bench perplexity)
  add_subdirectory(${LLAMA_SOURCE}/tools/${tool} llama.cpp/tools/${tool} EXCLUDE_FROM_ALL SYSTEM)
endforeach()
set_target_properties(llama-quantize PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# Writes a small model of every architecture.
add_executable(test-llama-archs EXCLUDE_FROM_ALL ${LLAMA_SOURCE}/tests/test-llama-archs.cpp)
target_link_libraries(test-llama-archs PRIVATE llama-common)
target_compile_options(test-llama-archs PRIVATE -O0)
if(GGML_RPC)
  add_executable(ggml-rpc-server ${LLAMA_SOURCE}/tools/rpc/rpc-server.cpp src/cli/cpu_check.cpp)
  target_link_libraries(ggml-rpc-server PRIVATE ggml)
endif()

# Headers that llama.cpp does not install. Only src/kernels and src/model link these.
add_library(ggml-internals INTERFACE)
target_include_directories(ggml-internals SYSTEM INTERFACE ${LLAMA_SOURCE}/ggml/src ${LLAMA_SOURCE}/ggml/src/ggml-cpu)
target_link_libraries(ggml-internals INTERFACE ggml ggml-cpu)

add_library(llama-internals INTERFACE)
target_include_directories(llama-internals SYSTEM INTERFACE ${LLAMA_SOURCE}/src)
target_link_libraries(llama-internals INTERFACE llama)

# llama-server's request and reply formats, without its engine.
set(protocol_files server-chat.cpp server-common.cpp server-schema.cpp server-task.cpp)
list(TRANSFORM protocol_files PREPEND ${LLAMA_SOURCE}/tools/server/)
add_library(llama-protocol STATIC ${protocol_files})
target_include_directories(llama-protocol SYSTEM PUBLIC ${LLAMA_SOURCE}/tools/server)
target_link_libraries(llama-protocol PUBLIC llama-common mtmd)
