/* Convolutions store the weights of two output channels in each int16, as even + 256 * odd. Multiplying by
 * the whole int16 and by its low byte gives both channels' sums: the odd one is their difference / 256.
 * The weights are scaled so that this sum fits 24 bits. Two channel_t follow the weights of each pair.
 */

/* Widens four levels, in the order 0, 2 and 1, 3. The weights are in the same order. */
INLINE void widen_quad(const uint8_t *levels, pair_t *even, pair_t *odd)
{
#if USE_DSP
    uint32_t word = *(const aliased_uint32_t *)(const void *)levels, first, second;
    __asm__("uxtb16 %0, %1" : "=r"(first) : "r"(word));
    __asm__("uxtb16 %0, %1, ror #8" : "=r"(second) : "r"(word));
    *even = first;
    *odd = second;
#else
    *even = make_pair(levels[0], levels[2]);
    *odd = make_pair(levels[1], levels[3]);
#endif
}

/* Writes the sums of one pixel's column times the low bytes, and times the whole weights. */
#if USE_DSP
INLINE void sum_products(const int16_t *weights, const pair_t *column, int32_t depth, uint32_t sums[2])
{
    const pair_t *pairs = (const pair_t *)(const void *)weights, *end = pairs + (depth >> 1);
    int32_t even = 0, both = 0;
    ROLLED do {
{% for i in range(2) %}
        pair_t low{{ i }};
        __asm__("sxtb16 %0, %1" : "=r"(low{{ i }}) : "r"(pairs[{{ i }}]));
        even = multiply_both(column[{{ i }}], low{{ i }}, even), both = multiply_both(column[{{ i }}], pairs[{{ i }}], both);
{% endfor %}
        column += 2;
    } while ((pairs += 2) != end);
    sums[0] = (uint32_t)even, sums[1] = (uint32_t)both;
}
#else
/* As a function of its own, the loop fits the eight low registers of a Cortex-M0+. */
KERNEL sum_products(const int16_t *weights, const pair_t *column, int32_t depth, uint32_t sums[2])
{
    const aliased_int16_t *values = (const aliased_int16_t *)(const void *)column + depth;
    uint32_t even = 0, both = 0;
    int32_t i = -depth;
    weights += depth;
    ROLLED do {
        even += (uint32_t)((int32_t)values[i] * (int8_t)weights[i]);
        both += (uint32_t)((int32_t)values[i] * weights[i]);
    } while (++i);
    sums[0] = even, sums[1] = both;
}
#endif

#define INT16_OUTPUT (-1)

/* Writes one pixel's outputs: levels, or int16 values if zero is INT16_OUTPUT. */
KERNEL multiply_pixel(const pair_t *column, const void *weights, uint8_t *output, int32_t depth,
                      int32_t channels, int32_t zero)
{
    ROLLED for (int32_t channel = 0; channel < channels;) {
        const channel_t *constants = (const channel_t *)(const void *)((const int16_t *)weights + depth);
        uint32_t sums[2];
        sum_products((const int16_t *)weights, column, depth, sums);
        weights = constants + 2;
        ROLLED for (int32_t i = 0; i < 2 && channel < channels; i++, channel++) {
            int32_t multiplier = constants[i].multiplier, shift = constants[i].shift;
            int32_t sum = constants[i].bias + (i ? (int32_t)(sums[1] - sums[0]) >> 7 : 2 * (int32_t)sums[0]);
            if (zero == INT16_OUTPUT) {
                int32_t doubled = (int32_t)(((int64_t)sum * multiplier) >> 16) >> shift;
                ((aliased_int16_t *)(void *)output)[channel] = (int16_t)clamp((doubled + 1) >> 1, -32768, 32767);
            } else {
                output[channel] = requantize(sum, multiplier, compute_offset(zero, shift), shift, 1);
            }
        }
    }
}
