/* The product on what every CPU of an instruction set has, unless this one has more. */
#include "bytes/units.h"

#if defined(MS_ISA_PORTABLE)
MS_ROUTINE(byte_product) { run_units(call, begin, end); }
#else

#if defined(MS_ISA_AVX512)
static bool has_extension(void) { return __builtin_cpu_supports("avx512vnni"); }
#elif defined(MS_ISA_AVX2)
#include <cpuid.h>
static bool has_extension(void) {
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax & bit_AVXVNNI);
}
#elif defined(__ARM_FEATURE_DOTPROD)
static bool has_extension(void) { return true; }
#else
#include <sys/auxv.h>
static bool has_extension(void) { return getauxval(AT_HWCAP) & HWCAP_ASIMDDP; }
#endif

MS_ROUTINE(extended_byte_product);

MS_ROUTINE(byte_product) {
    static atomic_int answer; /* Probed once: under a hypervisor, CPUID traps. */
    if (!answer) answer = has_extension() ? 1 : -1;
    if (answer > 0) MS_NAME(ms_extended_byte_product)(call, begin, end);
    else run_units(call, begin, end);
}
#endif
