/* Checks that a build of model.c gives the bits that edgenas scored. The inputs are synthetic. */
#include "model.h"

static const MODEL_NAME(input_t) inputs[{{ inputs | length }}][{{ inputs.shape[1] }}] = {{ inputs | literal }};

static const MODEL_NAME(output_t) expected[{{ outputs | length }}][{{ outputs.shape[1] }}] = {{ outputs | literal }};

int MODEL_NAME(run_self_test)(void)
{
    int failure_count = 0;
    for (int row = 0; row < {{ inputs | length }}; row++) {
        MODEL_NAME(output_t) output[{{ outputs.shape[1] }}];
        int differs = 0;
        MODEL_NAME(run_inference)(inputs[row], output);
        for (int i = 0; i < {{ outputs.shape[1] }}; i++) differs |= output[i] != expected[row][i];
        failure_count += differs;
    }
    return failure_count;
}
