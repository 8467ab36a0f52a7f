{% if output_steps | rejectattr("function", "eq", "affine") | list %}
/* Returns e to the power x, for x <= 0. */
static float compute_exp(float x)
{
    static const float coefficients[] = {1 / 720.0f, 1 / 120.0f, 1 / 24.0f, 1 / 6.0f, 0.5f, 1.0f, 1.0f};
    float_bits_t power;
    float sum = 1 / 5040.0f;
    int32_t exponent;
    if (x < -80.0f) return 0.0f;
    exponent = (int32_t)(multiply_floats(x, 1.44269504f) - 0.5f);
    x -= multiply_floats((float)exponent, 0.693359375f);
    x += multiply_floats((float)exponent, 2.12194440e-4f);
    for (int32_t i = 0; i < 7; i++) sum = multiply_floats(sum, x) + coefficients[i];
    power.bits = (uint32_t)(127 + exponent) << 23;
    return multiply_floats(sum, power.value);
}

{% endif %}
{% for step in output_steps %}
/* Computes "{{ step.name }}". */
{% if loop.first %}
KERNEL run_output_step_0({{ output_type }} *output)
{% else %}
static void apply_output_step_{{ loop.index0 }}({{ output_type }} *output)
{% endif %}
{
{% if loop.first %}
    for (int32_t i = 0; i < {{ task.outputs }}; i++) output[i] = multiply_floats((float)(LOGITS[i] - {{ logits.zero }}), {{ logit_scale | literal }});
{% endif %}
{% if step.function == "softmax" %}
    float largest = output[0], sum = 0.0f;
    for (int32_t i = 1; i < {{ task.outputs }}; i++) largest = output[i] > largest ? output[i] : largest;
    for (int32_t i = 0; i < {{ task.outputs }}; i++) sum += output[i] = compute_exp(output[i] - largest);
    for (int32_t i = 0; i < {{ task.outputs }}; i++) output[i] /= sum;
{% elif step.function == "sigmoid" %}
    static const float offsets[] = {{ step.offset | literal }};
    for (int32_t i = 0; i < {{ task.outputs }}; i++) {
        const float logit = output[i] + offsets[i], odds = compute_exp(logit < 0.0f ? logit : -logit);
        output[i] = (logit < 0.0f ? odds : 1.0f) / (1.0f + odds);
    }
{% else %}
    static const float scales[] = {{ step.scale | literal }};
    static const {{ output_type }} offsets[] = {{ step.offset | literal }};
    for (int32_t i = 0; i < {{ task.outputs }}; i++) output[i] = multiply_floats((float)output[i], scales[i]) + offsets[i];
{% endif %}
}
{% if not loop.last %}

{% endif %}
{% endfor %}
