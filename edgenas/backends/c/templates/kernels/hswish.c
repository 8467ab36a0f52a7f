KERNEL run_lookup(const uint8_t *table, const uint8_t *input, uint8_t *output, int32_t count)
{
    ROLLED for (const uint8_t *end = input + count; input != end;) *output++ = table[*input++];
}
