INLINE float read_cell(const {{ input_type }} *input, int32_t column)
{
{% if frontend.offsets %}
    static const double offsets[] = {{ frontend.offsets | literal }};
    return (float)(input[column] - offsets[column]);
{% else %}
    return input[column];
{% endif %}
}

INLINE int is_nan(float value)
{
    float_bits_t number = {value};
    return (number.bits & 0x7FFFFFFFu) > 0x7F800000u;
}

{% if frontend.numbers %}
/* Returns x / sqrt(1 + x * x * curvature), by Newton's method for the reciprocal square root. */
static float limit_softly(float x, float curvature)
{
    const float square = multiply_floats(multiply_floats(x, x), curvature) + 1.0f;
    float_bits_t root = {square};
    root.bits = 0x5F375A86u - (root.bits >> 1);
    ROLLED for (int32_t i = 0; i < 2; i++) {
        float error = multiply_floats(multiply_floats(0.5f * square, root.value), root.value);
        root.value = multiply_floats(root.value, 1.5f - error);
    }
    return multiply_floats(x, root.value);
}

{% endif %}
/* The features are the scaled numbers, then the flags of empty cells, then the one-hot categories. */
KERNEL run_frontend(const {{ input_type }} *input)
{
    uint8_t *level = FEATURES;
{% if frontend.numbers %}
    static const struct { int32_t column; float center, gain, curvature; } numbers[] = {{ frontend.numbers | literal }};
    ROLLED for (int32_t i = 0; i < {{ frontend.numbers | length }}; i++) {
        const float limit = {{ frontend.hard_limit | literal }};
        float x = multiply_floats(read_cell(input, numbers[i].column) - numbers[i].center, numbers[i].gain);
        x = is_nan(x) ? 0.0f : x > limit ? limit : x < -limit ? -limit : x;
        x = multiply_floats(limit_softly(x, numbers[i].curvature), {{ frontend.gain | literal }});
        *level++ = (uint8_t)clamp(round_level(x, {{ features.zero }}), 0, 255);
    }
{% endif %}
{% if frontend.flagged %}
    static const int32_t flagged[] = {{ frontend.flagged | literal }};
    ROLLED for (int32_t i = 0; i < {{ frontend.flagged | length }}; i++) *level++ = is_nan(read_cell(input, flagged[i])) ? {{ frontend.one }} : {{ features.zero }};
{% endif %}
{% if frontend.categories %}
    static const struct { int32_t column, count; } categories[] = {{ frontend.categories | literal }};
    ROLLED for (int32_t i = 0; i < {{ frontend.categories | length }}; i++) {
        const float cell = read_cell(input, categories[i].column);
        const int32_t count = categories[i].count;
        ROLLED for (int32_t code = 0; code < count; code++) level[code] = {{ features.zero }};
        if (cell >= 0.0f && cell < (float)count && (float)(int32_t)cell == cell) level[(int32_t)cell] = {{ frontend.one }};
        level += count;
    }
{% endif %}
}
