/* Greedy decoding with a language model whose cache stays in the context.
 *
 *   layoutc compile distilgpt2.onnx -o model.so --keep-cache --shape batch_size=1 \
 *       --shape sequence_length=1..1024 --shape past_sequence_length=0..1023
 *   cc -O2 generate.c model.so -Wl,-rpath,'$ORIGIN' -o generate
 *   ./generate THREADS COUNT TOKEN...
 *
 * It prints the COUNT tokens that follow, and then the milliseconds that they took.
 */
#define _POSIX_C_SOURCE 199309L
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "model.h"

enum { MAX_TOKENS = 1024 };

static int64_t tokens[MAX_TOKENS], positions[MAX_TOKENS], mask[MAX_TOKENS];

/* Runs the `fresh` tokens that follow the `past` ones. */
static model_status step(model_context *context, int64_t past, int64_t fresh, float *logits) {
  const int64_t fresh_shape[] = {1, fresh}, whole_shape[] = {1, past + fresh};
  const void *inputs[MODEL_INPUT_COUNT] = {0};
  const int64_t *shapes[MODEL_INPUT_COUNT] = {0};
  for (int i = 0; i < MODEL_INPUT_COUNT; i++) {
    const char *name = model_describe()->inputs[i]->name;
    if (!strcmp(name, "input_ids")) inputs[i] = tokens + past, shapes[i] = fresh_shape;
    if (!strcmp(name, "position_ids")) inputs[i] = positions + past, shapes[i] = fresh_shape;
    if (!strcmp(name, "attention_mask")) inputs[i] = mask, shapes[i] = whole_shape;
    if (!strcmp(name, "past_sequence_length")) inputs[i] = &past;
  }
  void *outputs[] = {logits};
  return model_run_shaped(context, shapes, inputs, outputs, NULL);
}

static int64_t likeliest(const float *logits, int64_t words) {
  int64_t best = 0;
  for (int64_t word = 1; word < words; word++)
    if (logits[word] > logits[best]) best = word;
  return best;
}

static double milliseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

int main(int argc, char **argv) {
  int64_t prompt = argc - 3, count = prompt > 0 ? atoi(argv[2]) : 0;
  if (count < 1 || prompt + count > MAX_TOKENS) {
    fprintf(stderr, "usage: %s THREADS COUNT TOKEN..., with %d tokens at most\n", argv[0], MAX_TOKENS);
    return 2;
  }
  for (int64_t i = 0; i < MAX_TOKENS; i++) positions[i] = i, mask[i] = 1;
  for (int64_t i = 0; i < prompt; i++) tokens[i] = atoi(argv[3 + i]);

  model_context *context;
  model_options options = {.size = sizeof options, .threads = atoi(argv[1])};
  model_status status = model_create(&options, &context);
  int64_t words = model_describe()->outputs[0]->shape[2];
  float *logits = malloc(prompt * words * sizeof *logits);
  if (status == MODEL_OK && !logits) status = MODEL_OUT_OF_MEMORY;

  double start = milliseconds();
  for (int64_t past = 0, length = prompt; status == MODEL_OK && length < prompt + count;) {
    status = step(context, past, length - past, logits);
    if (status != MODEL_OK) break;
    tokens[length] = likeliest(logits + (length - past - 1) * words, words);
    printf("%lld ", (long long)tokens[length]);
    past = length++;
  }
  if (status == MODEL_OK) printf("\n%.1f\n", milliseconds() - start);
  else fprintf(stderr, "%s\n%s\n", model_status_text(status), model_shape_error(context));
  free(logits);
  model_destroy(context);
  return status != MODEL_OK;
}
