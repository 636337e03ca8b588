/* Whether this CPU has VNNI, or NEON's dot products, on top of the instruction set being compiled.
 * MS_HAS_EXTENSION is left undefined where the set, or the compiler, knows none. */
#ifndef MS_BYTES_EXTENSION_H
#define MS_BYTES_EXTENSION_H

#include "runtime/routine.h"

#if defined(MS_ISA_AVX512)
#define MS_HAS_EXTENSION() __builtin_cpu_supports("avx512vnni")
#elif defined(MS_ISA_AVX2)
#include <cpuid.h>
#if defined(bit_AVXVNNI)
static inline bool has_avx_vnni(void) {
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax & bit_AVXVNNI);
}
#define MS_HAS_EXTENSION() has_avx_vnni()
#endif
#elif defined(MS_ISA_NEON) && defined(__ARM_FEATURE_DOTPROD)
#define MS_HAS_EXTENSION() true
#elif defined(MS_ISA_NEON) && defined(__linux__)
#include <sys/auxv.h>
#define MS_HAS_EXTENSION() (getauxval(AT_HWCAP) & HWCAP_ASIMDDP)
#endif

MS_ROUTINE(extended_byte_product);

#endif
