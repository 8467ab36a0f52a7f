/* An average keeps the input's quantization; a mean is requantized by constants. */
enum { POOL_MAX_POOL, POOL_AVG_POOL, POOL_MEAN };
typedef struct { window_t window; int32_t mode, output_zero; channel_t constants; } pool_t;

KERNEL run_pool(const pool_t *layer, const uint8_t *input, uint8_t *output)
{
    const window_t *window = &layer->window;
    const int32_t channels = window->channels, area = window->kernel_height * window->kernel_width;
    const int32_t mode = layer->mode, row_step = window->input_width * channels;
    ROLLED for (int32_t y = 0; y < window->output_height; y++) {
        const int32_t y0 = y * window->stride_height - window->padding_top, top = y0 < 0 ? 0 : y0;
        const int32_t height = clamp(y0 + window->kernel_height, 0, window->input_height) - top;
        ROLLED for (int32_t x = 0; x < window->output_width; x++) {
            const int32_t x0 = x * window->stride_width - window->padding_left, left = x0 < 0 ? 0 : x0;
            const int32_t width = clamp(x0 + window->kernel_width, 0, window->input_width) - left;
            ROLLED for (int32_t channel = 0; channel < channels; channel++) {
                const uint8_t *corner = input + top * row_step + left * channels + channel;
                int32_t result = 0;
                ROLLED for (int32_t row = 0; row < height; row++) {
                    int32_t i = row * row_step, end = i + width * channels;
                    if (mode == POOL_MAX_POOL) {
                        ROLLED do result = corner[i] > result ? corner[i] : result; while ((i += channels) != end);
                    } else {
                        ROLLED do result += corner[i]; while ((i += channels) != end);
                    }
                }
                if (mode == POOL_AVG_POOL) {
                    result += (area - height * width) * window->input_zero - 128 * area;
                    result = (result > 0 ? result + area / 2 : result - area / 2) / area + 128;
                } else if (mode == POOL_MEAN) {
                    const channel_t *constants = &layer->constants;
                    result = requantize(constants->bias + 2 * result, constants->multiplier,
                                        compute_offset(layer->output_zero, constants->shift), constants->shift, 1);
                }
                *output++ = (uint8_t)result;
            }
        }
    }
}
