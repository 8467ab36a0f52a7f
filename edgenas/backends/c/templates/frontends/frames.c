{% set is_sensor = input_spec.kind == "sensor" %}
/* Writes the BAND_COUNT features of one frame of one channel. They depend on no other frame. */
static void extract_frame(const float *samples, uint8_t *scratch, uint8_t *features)
{
    aliased_int16_t *logs = (aliased_int16_t *)(void *)(scratch + 8 * FFT_SIZE);
    int32_t floor_log;
    compute_log_bands(samples, scratch, logs);
    floor_log = add_logs(logs[BAND_COUNT] + ({{ frontend.relative_floor }}), {{ frontend.absolute_floor }});
    ROLLED for (int32_t band = 0; band < BAND_COUNT; band++) {
        const int32_t scaled = add_logs(logs[band], floor_log) * {{ frontend.level_multiplier }} + {{ 2 ** (frontend.level_shift - 1) }};
        features[band] = (uint8_t)clamp((scaled >> {{ frontend.level_shift }}) + {{ features.zero }}, 0, 255);
    }
}

{% if is_sensor %}
KERNEL standardize_frame(const float *samples, float mean, float gain, float_bits_t *values)
{
    ROLLED for (int32_t i = 0; i < 2 * FFT_SIZE; i++) {
        float value = multiply_floats(samples[i] - mean, gain);
{% if frontend.limit %}
        value = value > {{ frontend.limit | literal }} ? {{ frontend.limit | literal }} : value < -{{ frontend.limit | literal }} ? -{{ frontend.limit | literal }} : value;
{% endif %}
        values[i].value = value;
    }
}

{% endif %}
KERNEL run_frontend(const float *input)
{
    uint8_t *scratch = ARENA({{ plan.offsets[-1] }}), *features = FEATURES;
{% if is_sensor %}
    static const float means[] = {{ frontend.means | literal }};
    static const float gains[] = {{ frontend.gains | literal }};
    float_bits_t *values = (float_bits_t *)(void *)scratch;
{% endif %}
    ROLLED for (int32_t frame = 0; frame < FRAME_COUNT; frame++, input += {{ input_spec.spectrum.hop }}) {
{% if is_sensor %}
        ROLLED for (int32_t channel = 0; channel < {{ input_spec.channels }}; channel++, features += BAND_COUNT) {
            standardize_frame(input + channel * {{ input_spec.length }}, means[channel], gains[channel], values);
            extract_frame(&values->value, scratch + 8 * FFT_SIZE, features);
        }
{% else %}
        extract_frame(input, scratch, features);
        features += BAND_COUNT;
{% endif %}
    }
}
