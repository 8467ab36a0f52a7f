# In a firmware project: add_subdirectory(c), then target_link_libraries(firmware PRIVATE model).
cmake_minimum_required(VERSION 3.21)
project(edgenas_model C)

add_library(model STATIC model.c model_self_test.c)
target_compile_features(model PUBLIC c_std_99)
target_include_directories(model PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
if(CMAKE_C_COMPILER_ID MATCHES "GNU|Clang")
    # The reported latency is for -O2. Fast math would change the output's bits.
    target_compile_options(model PRIVATE -O2 -fno-fast-math)
endif()

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_CROSSCOMPILING)
    add_executable(example example.c)
    target_link_libraries(example PRIVATE model)
endif()
