/* Log band powers in fixed point. Each frame is scaled to its own peak, and its real FFT is computed
 * as a complex one of half the size. A pair holds the real part low and the imaginary part high.
 */
#define FFT_SIZE {{ frontend.size }}
#define BAND_COUNT {{ input_spec.spectrum.bands }}
#define FRAME_COUNT {{ features.pixel_count }}
#define LOG_OF_ZERO (-32768)

{% set operations = {
    "average_pairs": ("shadd16", "a.low + b.low", "a.high + b.high"),
    "halve_difference": ("shsub16", "a.low - b.low", "a.high - b.high"),
    "average_plus_i": ("shasx", "a.low - b.high", "a.high + b.low"),
    "average_minus_i": ("shsax", "a.low + b.high", "a.high - b.low"),
} %}
{% for name, (instruction, low, high) in operations.items() %}
INLINE pair_t {{ name }}(pair_t a, pair_t b)
{
#if USE_DSP
    pair_t result;
    __asm__("{{ instruction }} %0, %1, %2" : "=r"(result) : "r"(a), "r"(b));
    return result;
#else
    return make_pair(((int32_t){{ low }}) >> 1, ((int32_t){{ high }}) >> 1);
#endif
}

{% endfor %}
/* Multiplies a by the conjugate of the Q15 value b. */
INLINE pair_t rotate_pair(pair_t a, pair_t b)
{
#if USE_DSP
    pair_t real, imaginary;
    __asm__("smuad %0, %1, %2" : "=r"(real) : "r"(a), "r"(b));
    __asm__("smusdx %0, %1, %2" : "=r"(imaginary) : "r"(b), "r"(a));
    __asm__("pkhtb %0, %1, %2, asr #15" : "=r"(real) : "r"(imaginary << 1), "r"(real));
    return real;
#else
    return make_pair(multiply_both(a, b, 0) >> 15, ((int32_t)b.low * a.high - (int32_t)b.high * a.low) >> 15);
#endif
}

/* Returns the real part of a and the imaginary part of b. */
INLINE pair_t mix_pairs(pair_t a, pair_t b)
{
#if USE_DSP
    pair_t result;
    __asm__("pkhbt %0, %1, %2" : "=r"(result) : "r"(a), "r"(b));
    return result;
#else
    return make_pair(a.low, b.high);
#endif
}

/* The cosine and sine of pi * i / FFT_SIZE. */
static const union { int16_t values[{{ frontend.twiddles | length }}]; pair_t pairs[{{ frontend.twiddles | length // 2 }}]; } twiddles =
    { {{- frontend.twiddles | literal -}} };

/* Returns 128 * log2(value), for value > 0. */
INLINE int32_t compute_log(uint32_t value)
{
    static const uint8_t fractions[128] = {{ frontend.log_table | literal }};
    int32_t exponent = 31;
#if USE_DSP
    exponent -= __builtin_clz(value);
    value <<= 31 - exponent;
#else
    for (int32_t bits = 16; bits; bits >>= 1) {
        if (!(value >> (32 - bits))) value <<= bits, exponent -= bits;
    }
#endif
    return 128 * exponent + fractions[(value >> 24) & 127];
}

/* Returns the bits of the largest magnitude, rounded up to 8 significant bits. */
static uint32_t find_peak(const float *samples)
{
    const aliased_uint32_t *bits = (const aliased_uint32_t *)(const void *)samples;
    uint32_t peak = 0;
    ROLLED for (const aliased_uint32_t *end = bits + 2 * FFT_SIZE; bits != end; bits += 8) {
{% for i in range(8) %}
        peak = bits[{{ i }}] << 1 > peak ? bits[{{ i }}] << 1 : peak;
{% endfor %}
    }
    return peak >> 1 | 0xFFFFu;
}

/* The Hann window is symmetric, so the frame is read from both ends. */
KERNEL apply_window(const float *samples, float gain, aliased_int16_t *values)
{
    static const float hann[FFT_SIZE + 1] = {{ frontend.hann | literal }};
    const float *weight = hann + 1, *front = samples + 1, *back = samples + 2 * FFT_SIZE;
    aliased_int16_t *first = values + 1, *last = values + 2 * FFT_SIZE;
    values[0] = 0;
    ROLLED do {
{% for i in range(4) %}
        const float gain{{ i }} = gain * weight[{{ i }}];
        first[{{ i }}] = (int16_t)(int32_t)(front[{{ i }}] * gain{{ i }});
        last[-{{ i + 1 }}] = (int16_t)(int32_t)(back[-{{ i + 1 }}] * gain{{ i }});
{% endfor %}
        front += 4, first += 4, back -= 4, last -= 4;
    } while ((weight += 4) != hann + 1 + FFT_SIZE);
}

/* One radix-4 butterfly, which divides by 4. */
INLINE void apply_butterfly(pair_t *x, int32_t step, int is_rotated, pair_t w1, pair_t w2, pair_t w3)
{
    const pair_t a = x[0], c = x[2 * step], even_sum = average_pairs(a, c), even_difference = halve_difference(a, c);
    const pair_t b = x[step], d = x[3 * step], odd_sum = average_pairs(b, d), odd_difference = halve_difference(b, d);
    pair_t y;
    x[0] = average_pairs(even_sum, odd_sum);
    y = halve_difference(even_sum, odd_sum), x[step] = is_rotated ? rotate_pair(y, w2) : y;
    y = average_minus_i(even_difference, odd_difference), x[2 * step] = is_rotated ? rotate_pair(y, w1) : y;
    y = average_plus_i(even_difference, odd_difference), x[3 * step] = is_rotated ? rotate_pair(y, w3) : y;
}

/* Decimation in frequency. The result is divided by FFT_SIZE, and is in bit-reversed order. */
KERNEL transform_frame(pair_t *values)
{
{% for size in frontend.stage_sizes %}
{% set step = size // 4 %}
    ROLLED for (int32_t i = 0; i < {{ step }}; i++) {
        const int32_t angle = i * {{ 2 * frontend.size // size }};
        const pair_t w1 = twiddles.pairs[angle], w2 = twiddles.pairs[2 * angle], w3 = twiddles.pairs[3 * angle];
        ROLLED for (pair_t *x = values + i; x != values + i + FFT_SIZE; x += {{ size }}) apply_butterfly(x, {{ step }}, {{ (step > 1) | int }}, w1, w2, w3);
    }
{% endfor %}
{% if frontend.has_radix_2 %}
    ROLLED for (pair_t *x = values; x != values + FFT_SIZE; x += 2) {
        const pair_t a = x[0], b = x[1];
        x[0] = average_pairs(a, b), x[1] = halve_difference(a, b);
    }
{% endif %}
}

/* Separates the spectra of the even and odd samples, and combines them into that of the frame. */
KERNEL compute_powers(const pair_t *values, aliased_uint32_t *powers)
{
    static const {{ "uint8_t" if frontend.size <= 256 else "uint16_t" }} reversed[FFT_SIZE] = {{ frontend.reversed | literal }};
    powers[0] = 0;
    ROLLED for (int32_t bin = 1; bin <= FFT_SIZE / 2; bin++) {
        const pair_t a = values[reversed[bin]], b = values[reversed[FFT_SIZE - bin]];
        const pair_t sum = average_pairs(a, b), difference = halve_difference(a, b);
        const pair_t even = mix_pairs(sum, difference), odd = rotate_pair(mix_pairs(difference, sum), twiddles.pairs[bin]);
        const pair_t low = average_minus_i(even, odd), high = average_plus_i(even, odd);
        powers[FFT_SIZE - bin] = (uint32_t)multiply_both(high, high, 0);
        powers[bin] = (uint32_t)multiply_both(low, low, 0);
    }
}

INLINE int16_t compute_band_log(uint64_t band, int32_t log_gain)
{
    const int32_t is_large = band >> 32 != 0;
    const uint32_t value = (uint32_t)(is_large ? band >> 8 : band);
    return (int16_t)(value ? compute_log(value) + 1024 * is_large + log_gain : LOG_OF_ZERO);
}

/* Between two edges one band rises as the one before it falls. By Parseval's theorem, a sum fits 30 bits. */
KERNEL sum_bands(const aliased_uint32_t *powers, int32_t log_gain, aliased_int16_t *logs)
{
    static const uint16_t edges[BAND_COUNT + 2] = {{ frontend.edges | literal }};
    static const uint8_t rising[FFT_SIZE] = {{ frontend.rising | literal }};
    const aliased_uint32_t *power = powers + edges[0];
    const uint8_t *weight = rising + edges[0];
    uint64_t band = 0, all_bands = 0;
    ROLLED for (int32_t index = -1; index < BAND_COUNT; index++) {
        uint64_t next = 0;
        uint32_t total = 0;
        ROLLED for (const uint8_t *end = rising + edges[index + 2]; weight != end;) {
            const uint32_t value = *power++;
            total += value, next += (uint64_t)value * *weight++;
        }
        band += ((uint64_t)total << 8) - next;
        if (index >= 0) logs[index] = compute_band_log(band, log_gain), all_bands += band;
        band = next;
    }
    logs[BAND_COUNT] = compute_band_log(all_bands, log_gain);
}

/* Writes 128 * log2 of the power in each band of one frame, and then of their sum.
 * A frame with NaN or infinity counts as silent.
 */
static void compute_log_bands(const float *samples, uint8_t *scratch, aliased_int16_t *logs)
{
    aliased_uint32_t *powers = (aliased_uint32_t *)(void *)(scratch + 4 * FFT_SIZE);
    float_bits_t peak;
    int32_t exponent;
    peak.bits = find_peak(samples);
    exponent = (int32_t)(peak.bits >> 23);
    if (exponent < 127 - 60 || exponent > 127 + 60) {
        ROLLED for (int32_t band = 0; band <= BAND_COUNT; band++) logs[band] = LOG_OF_ZERO;
        return;
    }
    apply_window(samples, {{ frontend.peak | literal }} / peak.value, (aliased_int16_t *)(void *)scratch);
    transform_frame((pair_t *)(void *)scratch);
    compute_powers((const pair_t *)(void *)scratch, powers);
    sum_bands(powers, 2 * (compute_log(peak.bits << 8 | 0x80000000u) + 128 * (exponent - 31)) + ({{ frontend.log_offset }}), logs);
}

/* Returns the logarithm of the sum of the powers whose logarithms are a and b. */
INLINE int32_t add_logs(int32_t a, int32_t b)
{
    static const uint8_t log_sums[64] = {{ frontend.log_sums | literal }};
    const int32_t distance = (a > b ? a - b : b - a) >> 4;
    return (a > b ? a : b) + (distance < 64 ? log_sums[distance] : 0);
}

{% include "frontends/audio_normalization.c" if frontend.is_clip_normalized else "frontends/frames.c" %}
