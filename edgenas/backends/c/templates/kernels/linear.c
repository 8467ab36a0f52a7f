KERNEL run_linear(const void *weights, const uint8_t *input, uint8_t *output, void *scratch, int32_t depth,
                  int32_t channels, int32_t zero)
{
    pair_t *column = (pair_t *)scratch;
    ROLLED for (int32_t i = 0; i < depth / 4; i++) widen_quad(input + 4 * i, column + 2 * i, column + 2 * i + 1);
    multiply_pixel(column, weights, output, depth, channels, zero);
}
