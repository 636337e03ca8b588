/* One term of a float product's sum. */
#ifndef MS_CUBE_TERMS_H
#define MS_CUBE_TERMS_H

#include <stdbool.h>

#include "simd/simd.h"

/* a * b + sum, rounded once. The portable set may lack an instruction for that, and needs none
 * where the product is `exact`, as those of float16s are. */
MS_INLINE ms_vec ms_add_term(bool exact, ms_vec a, ms_vec b, ms_vec sum) {
#if defined(MS_ISA_PORTABLE)
    if (exact) return ms_add(ms_mul(a, b), sum);
#endif
    (void)exact;
    return ms_fma(a, b, sum);
}

#endif
