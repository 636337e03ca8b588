/* What to fetch from memory during a multiplication. No choice here changes a result. */
#ifndef MS_CUBE_EXPECT_H
#define MS_CUBE_EXPECT_H

#include "cube/multiply.h"

/* Where a chunk of B starts. A negative segment stands for the panel's first. */
typedef struct {
    int64_t panel, segment;
} ms_position;

/* Gives its list to `job`, which multiplies the panels from `panel` on and may finish them. */
void MS_NAME(ms_expect)(const ms_call *call, int64_t panel, bool finishes, ms_position next,
                        ms_multiplication *job);

#endif
