/* Format 1: quantizes each cell's logarithm relative to that of the clip's loudest cell plus the power of silence. */
KERNEL run_frontend(const float *input)
{
    static const uint8_t levels[] = {{ frontend.levels | literal }};
    uint8_t *scratch = ARENA({{ plan.offsets[-1] }});
    aliased_int16_t *logs = (aliased_int16_t *)(void *)(scratch + 8 * FFT_SIZE);
    int32_t loudest = LOG_OF_ZERO;
    ROLLED for (int32_t frame = 0; frame < FRAME_COUNT; frame++) {
        compute_log_bands(input + frame * {{ input_spec.hop }}, scratch, logs + frame * BAND_COUNT);
    }
    ROLLED for (int32_t i = 0; i < FRAME_COUNT * BAND_COUNT; i++) loudest = logs[i] > loudest ? logs[i] : loudest;
    loudest = add_logs(loudest, {{ frontend.silence }});
    ROLLED for (int32_t i = 0; i < FRAME_COUNT * BAND_COUNT; i++) {
        const uint32_t index = (uint32_t)(loudest - logs[i]) >> 2;
        FEATURES[i] = levels[index < sizeof levels ? index : sizeof levels - 1];
    }
}
