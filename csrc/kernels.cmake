# The emulator's native code: the runtime once, and the routines once for each instruction set.
find_package(Threads REQUIRED)

set(kernel_flags -Wall -Wextra $<$<BOOL:${MSPY_WERROR}>:-Werror>)
set(portable_flags "")
set(neon_flags $<$<C_COMPILER_ID:GNU>:-fno-schedule-insns>)  # Else the cube spills its sums.
set(avx2_flags -mavx2 -mfma -mf16c -mprfchw)  # Haswell, which lacks PREFETCHW, ignores it.
set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl)

# Ask the compiler, as runtime/isa.c does: the host's name misleads in a cross build.
include(CheckSymbolExists)
check_symbol_exists(__x86_64__ "" MSPY_X86_64)
check_symbol_exists(__aarch64__ "" MSPY_AARCH64)
set(instruction_sets portable)
if(MSPY_X86_64)
  list(APPEND instruction_sets avx2 avx512)
elseif(MSPY_AARCH64)
  list(APPEND instruction_sets neon)
endif()

set(here ${CMAKE_CURRENT_LIST_DIR})
add_library(mspy_pool STATIC ${here}/runtime/pool.c)
target_include_directories(mspy_pool PUBLIC ${here})
target_compile_options(mspy_pool PRIVATE ${kernel_flags})
target_link_libraries(mspy_pool PUBLIC Threads::Threads)

add_library(mspy_kernels STATIC ${here}/runtime/isa.c ${here}/runtime/plan.c)
target_compile_options(mspy_kernels PRIVATE ${kernel_flags})
target_link_libraries(mspy_kernels PUBLIC mspy_pool m)

file(GLOB routine_sources CONFIGURE_DEPENDS ${here}/cube/*.c ${here}/vector/*.c)
foreach(isa IN LISTS instruction_sets)
  string(TOUPPER ${isa} upper)
  add_library(mspy_${isa} OBJECT ${here}/runtime/table.c ${routine_sources})
  target_include_directories(mspy_${isa} PRIVATE ${here})
  target_compile_definitions(mspy_${isa} PRIVATE MS_ISA=${isa} MS_ISA_${upper})
  target_compile_options(mspy_${isa} PRIVATE ${kernel_flags} ${${isa}_flags})
  target_sources(mspy_kernels PRIVATE $<TARGET_OBJECTS:mspy_${isa}>)
endforeach()

target_link_libraries(mspy_emulator__native PRIVATE mspy_kernels)

# The loops share the pool's source, and give NumPy an allocator.
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module NumPy)
target_link_libraries(mspy_loops__walk PRIVATE mspy_pool)
target_link_libraries(mspy_loops__recycling PRIVATE Python::NumPy)
