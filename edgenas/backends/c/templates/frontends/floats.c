KERNEL run_frontend(const float *input)
{
    static const float means[] = {{ frontend.means | literal }};
    static const float gains[] = {{ frontend.gains | literal }};
    ROLLED for (int32_t channel = 0; channel < {{ features.channels }}; channel++) {
        const float *values = input + channel * {{ frontend.channel_step }}, mean = means[channel], gain = gains[channel];
        ROLLED for (int32_t i = 0; i < {{ features.pixel_count }}; i++) {
            int32_t level = round_level(multiply_floats(values[i * {{ frontend.pixel_step }}] - mean, gain), {{ features.zero }});
            FEATURES[i * {{ features.channels }} + channel] = (uint8_t)clamp(level, {{ frontend.lowest }}, {{ frontend.highest }});
        }
    }
}
