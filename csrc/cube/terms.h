/* One term of a float product's sum. */
#ifndef MS_CUBE_TERMS_H
#define MS_CUBE_TERMS_H

#include <stdbool.h>

#include "simd/simd.h"

/* a * b + sum, rounded once. The portable set may lack an instruction for that, and needs none
 * where the product is `exact`, as those of float16s are. */
MS_INLINE ms_part part_add_term(bool exact, ms_part a, ms_part b, ms_part sum) {
#if defined(MS_ISA_PORTABLE)
    if (exact) return a * b + sum;
#endif
    (void)exact;
    return part_fma(a, b, sum);
}

MS_INLINE ms_vec ms_add_term(bool exact, ms_vec a, ms_vec b, ms_vec sum) {
    MS_PARTWISE(part_add_term(exact, a.part[p], b.part[p], sum.part[p]));
}

#endif
