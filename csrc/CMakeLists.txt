cmake_minimum_required(VERSION 3.21...4.0)
project(mspy LANGUAGES C)

option(MSPY_WERROR "Treat warnings in the C kernels as errors" OFF)
option(MSPY_SANITIZE "Build with AddressSanitizer and UBSan" OFF)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(Cython MODULE REQUIRED VERSION 3.1)
find_package(Threads REQUIRED)
include(UseCython)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
cmake_path(GET CMAKE_CURRENT_SOURCE_DIR PARENT_PATH MSPY_ROOT)

# Results must not depend on what the compiler chooses to fuse.
add_compile_options(-ffp-contract=off -fno-math-errno)
include_directories(${CMAKE_CURRENT_SOURCE_DIR})
if(MSPY_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -g -O1)
  add_link_options(-fsanitize=address,undefined)
endif()

# Every .pyx under mspy/ is one extension module. Its target is its path, with underscores.
file(GLOB_RECURSE cython_sources RELATIVE ${MSPY_ROOT} CONFIGURE_DEPENDS ${MSPY_ROOT}/mspy/*.pyx)
foreach(source IN LISTS cython_sources)
  cmake_path(GET source PARENT_PATH package)
  cmake_path(GET source STEM module)
  string(REPLACE "/" "_" target "${package}/${module}")
  cython_transpile(${MSPY_ROOT}/${source} LANGUAGE C OUTPUT ${target}.c OUTPUT_VARIABLE generated
                   CYTHON_ARGS -3 -I ${MSPY_ROOT})
  python_add_library(${target} MODULE ${generated} WITH_SOABI)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${module}
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/${package})
  if(package STREQUAL "mspy/loops")
    # Integers wrap, and selects may be vectorised.
    target_compile_options(${target} PRIVATE -fwrapv -fno-trapping-math)
    # A fused loop's test for NaN, x != x, is also compiled for integers.
    target_compile_options(${target} PRIVATE $<$<C_COMPILER_ID:Clang,AppleClang>:-Wno-tautological-compare>)
    target_link_libraries(${target} PRIVATE Threads::Threads m)
  elseif(NOT MSPY_SANITIZE)
    # Graph code calls into CPython on every line: -O3 only makes it slower to build.
    target_compile_options(${target} PRIVATE -O2)
  endif()
  install(TARGETS ${target} DESTINATION ${package})
endforeach()

include(kernels.cmake)
