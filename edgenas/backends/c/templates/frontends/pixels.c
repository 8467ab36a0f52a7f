/* The standardized and quantized value of each pixel value, by channel. */
static const uint8_t pixel_levels[{{ features.channels }}][256] = {{ frontend.levels | literal }};

KERNEL run_frontend(const uint8_t *input)
{
    ROLLED for (uint8_t *level = FEATURES; level != FEATURES + {{ features.byte_count }}; level += {{ features.channels }}, input += {{ features.channels }}) {
{% for channel in range(features.channels) %}
        level[{{ channel }}] = pixel_levels[{{ channel }}][input[{{ channel }}]];
{% endfor %}
    }
}
