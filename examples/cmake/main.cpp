// Reads an image of raw float32 from stdin, runs it through two models, and prints the scores.
#include <iostream>
#include <memory>
#include <stdexcept>
#include <vector>

#include "encoder.h"
#include "head.h"

static_assert(ENCODER_OUTPUT_0_ELEMENTS == HEAD_INPUT_0_ELEMENTS, "the models must fit each other");

// Every library has the same interface under its own prefix, so one wrapper serves all.
template <class Context, auto create, auto run, auto destroy, auto status_text, size_t OUTPUTS>
class Model {
 public:
  Model() {
    Context *context;
    check(create(nullptr, &context));
    context_.reset(context);
  }

  std::vector<float> operator()(const std::vector<float> &input) {
    std::vector<float> output(OUTPUTS);
    const void *inputs[] = {input.data()};
    void *outputs[] = {output.data()};
    check(run(context_.get(), 1, inputs, outputs));
    return output;
  }

 private:
  template <class Status>
  static void check(Status status) {
    if (status) throw std::runtime_error(status_text(status));
  }

  std::unique_ptr<Context, decltype(destroy)> context_{nullptr, destroy};
};

using Encoder = Model<encoder_context, encoder_create, encoder_run, encoder_destroy,
                      encoder_status_text, ENCODER_OUTPUT_0_ELEMENTS>;
using Head = Model<head_context, head_create, head_run, head_destroy, head_status_text,
                   HEAD_OUTPUT_0_ELEMENTS>;

int main() try {
  std::vector<float> image(ENCODER_INPUT_0_ELEMENTS);
  if (!std::cin.read(reinterpret_cast<char *>(image.data()), image.size() * sizeof(float)))
    throw std::runtime_error("stdin holds less than one image");
  Encoder encoder;
  Head head;
  for (float score : head(encoder(image))) std::cout << score << '\n';
} catch (const std::exception &error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
