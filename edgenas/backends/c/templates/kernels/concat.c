KERNEL run_copy(const uint8_t *input, uint8_t *output, int32_t pixel_count, int32_t channels, int32_t stride)
{
    ROLLED for (int32_t pixel = 0; pixel < pixel_count; pixel++) {
        ROLLED for (int32_t channel = 0; channel < channels; channel++) output[pixel * stride + channel] = *input++;
    }
}
