{% set outer, inner = shape.outer, shape.inner %}
{% set pitch = (inner.padded_size + 1) // 2 %}
{% set products = [shape.list_products(0), shape.list_products(1) if inner.output_size > 1 else []] %}
{% macro write_outputs(count) %}
{% set used = products[:count] | sum(start=[]) %}
int32_t sum0 = bias{{ ", sum1 = bias" if count == 2 }};
{% for row in range(outer.kernel) %}
{% for word in used | map(attribute=1) | unique | sort %}
const pair_t x{{ row }}_{{ word }} = window[{{ row * pitch + word }}];
{% for index in range(count) %}
{% for function, _, tap in products[index] | selectattr(1, "eq", word) %}
sum{{ index }} = {{ function }}(x{{ row }}_{{ word }}, w{{ row }}_{{ tap }}, sum{{ index }});
{% endfor %}
{% endfor %}
{% endfor %}
{% endfor %}
{% for index in range(count) %}
result[{{ index * inner.output_step }}] = requantize(sum{{ index }}, multiplier, offset, shift, {{ shape.is_signed | int }});
{% endfor %}
{% endmacro %}
/* Copies one channel at a time to a padded int16 plane, so the output may overwrite the input. */
KERNEL run_depthwise_{{ shape_index }}(const int8_t *weights, const channel_t *constants, const uint8_t *input,
                       uint8_t *output, void *scratch, int32_t input_zero, int32_t output_zero)
{
    pair_t *plane = (pair_t *)scratch;
    ROLLED for (int32_t i = 0; i < {{ outer.padded_size * pitch }}; i++) plane[i] = make_pair(input_zero, input_zero);
    ROLLED for (int32_t channel = 0; channel < {{ shape.channels }}; channel++, input++, output++, constants++) {
        ROLLED for (int32_t line = 0; line < {{ outer.input_size }}; line++) {
            const uint8_t *source = input + line * {{ outer.input_step }};
            aliased_int16_t *row = (aliased_int16_t *)scratch + (line + {{ outer.padding }}) * {{ 2 * pitch }} + {{ inner.padding }};
{% set remainder = inner.input_size % 8 %}
{% if inner.input_size >= 8 %}
            ROLLED for (const uint8_t *end = source + {{ (inner.input_size - remainder) * inner.input_step }}; source != end; source += {{ 8 * inner.input_step }}, row += 8) {
{% for i in range(8) %}
                row[{{ i }}] = source[{{ i * inner.input_step }}];
{% endfor %}
            }
{% endif %}
{% for i in range(remainder) %}
            row[{{ i }}] = source[{{ i * inner.input_step }}];
{% endfor %}
        }
{% for row in range(outer.kernel) %}
{% for tap in products | sum(start=[]) | map(attribute=2) | unique | sort %}
{% set at = row * inner.kernel + tap %}
        const pair_t w{{ row }}_{{ tap }} = make_pair(2 * weights[{{ at }}], {{ "2 * weights[%d]" % (at + 1) if tap + 1 < inner.kernel else 0 }});
{% endfor %}
{% endfor %}
        const int32_t bias = constants->bias, multiplier = constants->multiplier, shift = constants->shift;
        const int32_t offset = compute_offset(output_zero, shift);
        weights += {{ outer.kernel * inner.kernel }};
        ROLLED for (int32_t line = 0; line < {{ outer.output_size }}; line++) {
            const pair_t *window = plane + line * {{ outer.stride * pitch }};
            uint8_t *result = output + line * {{ outer.output_step }};
{% if inner.output_size > 1 %}
            ROLLED for (const pair_t *end = window + {{ inner.output_size // 2 * inner.stride }}; window != end; window += {{ inner.stride }}, result += {{ 2 * inner.output_step }}) {
                {{ write_outputs(2) | trim | indent(16) }}
            }
{% endif %}
{% if inner.output_size % 2 %}
            {{ write_outputs(1) | trim | indent(12) }}
{% endif %}
        }
    }
}
