# llama.cpp's own measuring tools, run on our kernels, so that both sides of a comparison use one method.
foreach(tool bench perplexity)
  add_executable(reprise-${tool} on_our_kernels.cpp)
  target_compile_definitions(reprise-${tool} PRIVATE TOOL_MAIN=llama_${tool})
  target_link_libraries(reprise-${tool} PRIVATE llama-${tool}-impl reprise-kernels)
endforeach()

add_executable(cache-bench cache_bench.cpp traces.cpp)
target_link_libraries(cache-bench PRIVATE reprise-cache llama-common)
