// Checks that this board gives the outputs that edgenas scored, and times one inference.
#include <EdgenasModel.h>

void setup() {
  Serial.begin(115200);
  while (!Serial) {}
}

void loop() {
  unsigned long start = micros();
  int failure_count = model_run_self_test();
  unsigned long elapsed = micros() - start;
  Serial.println(failure_count ? "Self-test failed" : "Self-test passed");
  Serial.print("Microseconds per inference: ");
  Serial.println(elapsed / {{ inputs | length }});
  // In your own sketch: fill model_input_size values, and call model_run_inference(input, output).
  delay(2000);
}
