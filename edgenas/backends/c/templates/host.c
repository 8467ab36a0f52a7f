/* Exposes the stages of model.c to edgenas, which scores and checks them. */
#include "model.c"

#ifdef _WIN32
__declspec(dllexport)
#endif
void run_stages(const model_input_t *input, int32_t count, int8_t *features, int16_t *logits,
                model_output_t *scored, model_output_t *first_output)
{
    for (; count > 0; count--) {
        model_extract_features(input, features);
        model_run_inference(input, first_output);
        for (int32_t i = 0; i < model_output_size; i++) *logits++ = LOGITS[i];
        run_output_step_0(scored);
        input += model_input_size, features += model_feature_size;
        scored += model_output_size, first_output += model_output_size;
    }
}

#ifdef _WIN32
__declspec(dllexport)
#endif
int32_t get_feature_size(void) { return model_feature_size; }
