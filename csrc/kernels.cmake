# The C: the runtime once, and the routines once for each instruction set.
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
add_library(mspy_kernels STATIC ${here}/runtime/isa.c ${here}/runtime/plan.c ${here}/runtime/pool.c)
target_compile_options(mspy_kernels PRIVATE ${kernel_flags})
target_link_libraries(mspy_kernels PUBLIC Threads::Threads m)

file(GLOB routine_sources CONFIGURE_DEPENDS ${here}/exact/*.c ${here}/cube/*.c
     ${here}/bytes/*.c ${here}/vector/*.c)
foreach(isa IN LISTS instruction_sets)
  string(TOUPPER ${isa} upper)
  add_library(mspy_${isa} OBJECT ${here}/runtime/table.c ${routine_sources})
  target_compile_definitions(mspy_${isa} PRIVATE MS_ISA=${isa} MS_ISA_${upper})
  target_compile_options(mspy_${isa} PRIVATE ${kernel_flags} ${${isa}_flags})
  target_sources(mspy_kernels PRIVATE $<TARGET_OBJECTS:mspy_${isa}>)
endforeach()

# One module holds it all, so that a process has one pool. The others cimport from that one.
target_link_libraries(mspy_loops__runtime PRIVATE mspy_kernels)
target_link_libraries(mspy_loops__recycling PRIVATE Python::NumPy)

file(GLOB headers CONFIGURE_DEPENDS ${here}/*/*.h)
add_custom_command(OUTPUT exports.c DEPENDS ${here}/export.py ${headers}
                   COMMAND Python::Interpreter ${here}/export.py exports.c ${headers})
target_sources(mspy_emulator__native PRIVATE exports.c)
