#if defined(__GNUC__) && defined(__thumb2__) && defined(__ARM_FEATURE_DSP) && !defined(__ARM_BIG_ENDIAN) \
    && !defined(MODEL_PORTABLE)
#define USE_DSP 1
#else
#define USE_DSP 0
#endif

#ifdef __GNUC__
#define INLINE static inline __attribute__((always_inline, unused))
#define KERNEL static __attribute__((noinline)) void
#define MAY_ALIAS __attribute__((may_alias))
#define WORD_ALIGNED __attribute__((aligned(4)))
#else
#define INLINE static inline
#define KERNEL static void
#define MAY_ALIAS
#define WORD_ALIGNED
#endif

/* Unrolled loops would cost kilobytes of flash. */
#if defined(__clang__) && defined(__arm__)
#define ROLLED _Pragma("clang loop unroll(disable)")
#else
#define ROLLED
#endif

typedef int16_t MAY_ALIAS aliased_int16_t;
typedef uint32_t MAY_ALIAS aliased_uint32_t;
typedef union { float value; uint32_t bits; } float_bits_t;

/* Twice the bias, a Q31 multiplier, and the right shift less one. */
typedef struct { int32_t bias, multiplier, shift; } channel_t;

typedef struct {
    int32_t input_height, input_width, channels, input_zero, output_height, output_width;
    int32_t kernel_height, kernel_width, stride_height, stride_width, padding_top, padding_left;
} window_t;

/* A pair is two int16 values. With the DSP extension, each operation on pairs is one instruction. */
{% set products = {
    "multiply_both": ("smlad", "(int32_t)a.low * b.low + (int32_t)a.high * b.high"),
    "multiply_low_low": ("smlabb", "(int32_t)a.low * b.low"),
    "multiply_low_high": ("smlabt", "(int32_t)a.low * b.high"),
    "multiply_high_low": ("smlatb", "(int32_t)a.high * b.low"),
} %}
#if USE_DSP
typedef uint32_t MAY_ALIAS pair_t;
INLINE pair_t make_pair(int32_t low, int32_t high)
{
    pair_t result;
    __asm__("pkhbt %0, %1, %2, lsl #16" : "=r"(result) : "r"(low), "r"(high));
    return result;
}
#else
typedef struct MAY_ALIAS WORD_ALIGNED { int16_t low, high; } pair_t;
INLINE pair_t make_pair(int32_t low, int32_t high)
{
    pair_t result = {(int16_t)low, (int16_t)high};
    return result;
}
#endif

{% for name, (instruction, expression) in products.items() %}
INLINE int32_t {{ name }}(pair_t a, pair_t b, int32_t sum)
{
#if USE_DSP
    int32_t result;
    __asm__("{{ instruction }} %0, %1, %2, %3" : "=r"(result) : "r"(a), "r"(b), "r"(sum));
    return result;
#else
    return sum + {{ expression }};
#endif
}

{% endfor %}
/* Returns offset plus the rounded upper 32 bits of value * multiplier. */
INLINE int32_t multiply_rounded(int32_t value, int32_t multiplier, int32_t offset)
{
#if USE_DSP
    int32_t result;
    __asm__("smmlar %0, %1, %2, %3" : "=r"(result) : "r"(value), "r"(multiplier), "r"(offset));
    return result;
#elif defined(__thumb__) && !defined(__thumb2__)
    /* Thumb-1 has no 64-bit product. The multiplier is not negative. */
    const uint32_t low = (uint32_t)value & 0xFFFFu;
    const int32_t middle = (value >> 16) * (multiplier & 0xFFFF) + (int32_t)(low * (uint32_t)(multiplier & 0xFFFF) >> 16);
    const uint32_t carry = low * (uint32_t)(multiplier >> 16) + (uint32_t)(middle & 0xFFFF) + 0x8000u;
    return offset + (value >> 16) * (multiplier >> 16) + (middle >> 16) + (int32_t)(carry >> 16);
#else
    return offset + (int32_t)(((int64_t)value * multiplier + 0x80000000) >> 32);
#endif
}

/* Returns value / 2, limited to 0..255. */
INLINE uint32_t saturate_half(int32_t value)
{
#if USE_DSP
    uint32_t result;
    __asm__("usat %0, #8, %1, asr #1" : "=r"(result) : "r"(value));
    return result;
#else
    return value < 0 ? 0 : value > 511 ? 255 : (uint32_t)value >> 1;
#endif
}

/* The zero point and the half that rounds, before the shift. */
INLINE int32_t compute_offset(int32_t zero, int32_t shift) { return (2 * zero + 1) << shift; }

/* Rounds halves away from zero. With a zero point of 0 negative sums saturate, so is_signed may be 0. */
INLINE uint8_t requantize(int32_t doubled_sum, int32_t multiplier, int32_t offset, int32_t shift, int is_signed)
{
    if (is_signed) offset += doubled_sum >> 31;
    return (uint8_t)saturate_half(multiply_rounded(doubled_sum, multiplier, offset) >> shift);
}

/* The product is rounded by itself: a fused multiply-add would give other bits on other processors. */
INLINE float multiply_floats(float a, float b)
{
    volatile float product = a * b;
    return product;
}

INLINE int32_t clamp(int32_t value, int32_t lowest, int32_t highest)
{
    return value < lowest ? lowest : value > highest ? highest : value;
}

/* Rounds a value in units of levels, and adds the zero point. NaN gives level 0. */
INLINE int32_t round_level(float value, int32_t zero)
{
    value = value > -256.0f ? value : -256.0f;
    value = value < 256.0f ? value : 256.0f;
    return (int32_t)(value + 256.5f) - 256 + zero;
}
