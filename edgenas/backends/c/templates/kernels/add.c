/* The fine input is the one with the smaller scale. */
typedef struct {
    int32_t is_first_fine, fine_zero, coarse_zero, output_zero, fine_multiplier, fine_shift, multiplier, shift;
} add_t;

KERNEL add_levels(const add_t *add, const uint8_t *first, const uint8_t *second, uint8_t *output, int32_t count)
{
    const uint8_t *fine = add->is_first_fine ? first : second, *coarse = add->is_first_fine ? second : first;
    const uint8_t *end = output + count;
    const int32_t fine_bias = -(add->fine_zero << 21), bias = -(add->coarse_zero << 20);
    const int32_t fine_multiplier = add->fine_multiplier, fine_shift = add->fine_shift;
    const int32_t multiplier = add->multiplier, shift = add->shift;
    const int32_t fine_offset = (int32_t)1 << (fine_shift - 1), offset = compute_offset(add->output_zero, shift);
{% macro add_level() %}
int32_t value = fine_bias + ((int32_t)*fine++ << 21);
value = multiply_rounded(value, fine_multiplier, fine_offset + (value >> 31)) >> fine_shift;
*output++ = requantize(bias + ((int32_t)*coarse++ << 20) + 2 * value, multiplier, offset, shift, {{ has_signed_add | int }});
{%- endmacro %}
    if (count & 1) {
        {{ add_level() | indent(8) }}
    }
    ROLLED while (output != end) {
{% for _ in range(2) %}
        {
            {{ add_level() | indent(12) }}
        }
{% endfor %}
    }
}
{% if calls | selectattr("kernel", "eq", "add") | list %}

KERNEL run_add(const add_t *add, const uint8_t *first, const uint8_t *second, uint8_t *output, int32_t count)
{
    add_levels(add, first, second, output, count);
}
{% endif %}
