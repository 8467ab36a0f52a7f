/* Runs the self-test, then one inference. */
#include <stdio.h>

#include "model.h"

/* Fill this from your sensor; model.h gives the layout. */
static model_input_t input[model_input_size];

int main(void)
{
    model_output_t output[model_output_size];
    int failure_count = model_run_self_test();
    printf("Self-test %s\n", failure_count ? "failed" : "passed");
    model_run_inference(input, output);
    for (int i = 0; i < model_output_size; i++) printf("output[%d] = %g\n", i, (double)output[i]);
    return failure_count;
}
