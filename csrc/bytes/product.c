/* The product on what every CPU of an instruction set has, unless this one has more. */
#include "bytes/extension.h"
#include "bytes/units.h"

MS_ROUTINE(byte_product) {
#if defined(MS_HAS_EXTENSION)
    static atomic_int answer; /* Probed once: under a hypervisor, CPUID traps. */
    if (!answer) answer = MS_HAS_EXTENSION() ? 1 : -1;
    if (answer > 0) {
        MS_NAME(ms_extended_byte_product)(call, begin, end);
        return;
    }
#endif
    run_units(call, begin, end);
}
