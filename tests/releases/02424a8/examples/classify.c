/* Runs a compiled ResNet-18 on one image, and reports the best class and the time.
 *
 *   cc -O2 classify.c -I. ./resnet18.so -o classify
 *   ./classify image.bin logits.bin
 *
 * Both files hold raw float32 values.
 */
#define _POSIX_C_SOURCE 199309L
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "resnet18.h"

enum { RUNS = 21 };

static float image[RESNET18_INPUT_0_ELEMENTS], logits[RESNET18_OUTPUT_0_ELEMENTS];

static void fail(const char *problem, const char *detail) {
  fprintf(stderr, "%s: %s\n", problem, detail);
  exit(1);
}

static void check(resnet18_status status) {
  if (status != RESNET18_OK) fail("resnet18", resnet18_status_text(status));
}

static double milliseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

static int ascending(const void *a, const void *b) {
  double x = *(const double *)a, y = *(const double *)b;
  return (x > y) - (x < y);
}

int main(int argc, char **argv) {
  if (argc != 3) fail("usage", "classify IMAGE.bin LOGITS.bin");
  FILE *file = fopen(argv[1], "rb");
  if (!file || fread(image, sizeof image, 1, file) != 1) fail("cannot read an image", argv[1]);
  fclose(file);

  resnet18_options options = {.size = sizeof options, .threads = 1};
  resnet18_context *context;
  check(resnet18_create(&options, &context));

  const void *inputs[] = {image};
  void *outputs[] = {logits};
  double times[RUNS];
  for (int run = 0; run < RUNS; run++) {
    double start = milliseconds();
    check(resnet18_run(context, 1, inputs, outputs));
    times[run] = milliseconds() - start;
  }
  resnet18_destroy(context);

  int best = 0;
  for (int i = 1; i < RESNET18_OUTPUT_0_ELEMENTS; i++)
    if (logits[i] > logits[best]) best = i;
  qsort(times, RUNS, sizeof *times, ascending);
  printf("class %d in %.2f ms\n", best, times[RUNS / 2]);

  file = fopen(argv[2], "wb");
  if (!file || fwrite(logits, sizeof logits, 1, file) != 1 || fclose(file))
    fail("cannot write the logits", argv[2]);
  return 0;
}
