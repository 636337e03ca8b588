/* AArch64 NEON. Included by part.h. */
#include <arm_neon.h>

MS_INLINE ms_part part_fma(ms_part a, ms_part b, ms_part c) {
    return (ms_part)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
}

MS_INLINE ms_part part_sqrt(ms_part x) { return (ms_part)vsqrtq_f32((float32x4_t)x); }
MS_INLINE ms_part part_rint(ms_part x) { return (ms_part)vrndnq_f32((float32x4_t)x); }

MS_INLINE ms_part part_select(ms_mask mask, ms_part a, ms_part b) {
    return (ms_part)vbslq_f32((uint32x4_t)mask, (float32x4_t)a, (float32x4_t)b);
}

/* FMIN and FMAX treat NaN and -0 otherwise than x86 does. */
MS_INLINE ms_part part_min(ms_part a, ms_part b) { return part_select(a < b, a, b); }
MS_INLINE ms_part part_max(ms_part a, ms_part b) { return part_select(a > b, a, b); }

MS_INLINE ms_part part_load_f16(const void *from) {
    return (ms_part)vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(from)));
}

MS_INLINE void part_store_f16(void *to, ms_part x) {
    vst1_u8(to, vreinterpret_u8_f16(vcvt_f16_f32((float32x4_t)x)));
}

MS_INLINE ms_part part_round_f16(ms_part x) {
    return (ms_part)vcvt_f32_f16(vcvt_f16_f32((float32x4_t)x));
}

MS_INLINE ms_bits part_load_u8(const void *from) {
    const uint8_t *bytes = from;
    return (ms_bits){bytes[0], bytes[1], bytes[2], bytes[3]};
}

MS_INLINE ms_bits part_load_u16(const void *from) {
    return (ms_bits)vmovl_u16(vreinterpret_u16_u8(vld1_u8(from)));
}

MS_INLINE void part_store_u16(void *to, ms_bits x) {
    vst1_u8(to, vreinterpret_u8_u16(vmovn_u32((uint32x4_t)x)));
}
