find_package(GTest)
if(NOT GTest_FOUND)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS */*.cpp)
add_executable(reprise-tests ${sources})
target_include_directories(reprise-tests PRIVATE .)
target_link_libraries(reprise-tests PRIVATE reprise-engine reprise-chat reprise-explain llama-internals GTest::gtest_main)
target_compile_options(reprise-tests PRIVATE -O1)
# Tests run from the project's root, and find their models and data from there.
