# How the kernels are compiled. Highway is used as headers only; src/kernels/isa.h does the dispatch.

target_include_directories(reprise-kernels SYSTEM PRIVATE ${HIGHWAY_SOURCE})
target_compile_definitions(reprise-kernels PRIVATE HWY_HEADER_ONLY)
# A compiler left free to fuse multiplies and adds could round two tile shapes differently.
target_compile_options(reprise-kernels PRIVATE -ffp-contract=off -fno-math-errno)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_compile_options(reprise-kernels PRIVATE -maes -mpclmul)
  target_compile_definitions(reprise-kernels PRIVATE "HWY_DISABLED_TARGETS=~(HWY_AVX2|HWY_AVX3_DL)")
else()
  target_compile_definitions(reprise-kernels PRIVATE HWY_COMPILE_ONLY_STATIC "HWY_DISABLED_TARGETS=HWY_ALL_SVE")
endif()
