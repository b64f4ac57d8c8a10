/* What a library with run-time sizes promises to a C program. The exit status is 0 if it keeps all.
 * Its model adds x[n, 2] and y[n, 2], and gives that as rows of 4, and its positive elements. */
#include <assert.h>
#include <stddef.h>
#include <string.h>

#include "net.h"

static int allocations;

void *__libc_malloc(size_t bytes);
void *__libc_calloc(size_t count, size_t bytes);
void *malloc(size_t bytes) { return allocations++, __libc_malloc(bytes); }
void *calloc(size_t count, size_t bytes) { return allocations++, __libc_calloc(count, bytes); }

static net_context *context;
static float x[NET_INPUT_0_MAX_ELEMENTS], y[NET_INPUT_1_MAX_ELEMENTS];
static float rows[NET_OUTPUT_0_MAX_ELEMENTS], positive[NET_OUTPUT_1_MAX_ELEMENTS];
static int64_t rows_shape[2], positive_shape[1];
static int64_t *const reported[] = {rows_shape, positive_shape};
static const void *const inputs[] = {x, y};
static void *const outputs[] = {rows, positive};

static net_status run(int64_t n, int64_t m, int64_t columns) {
  const int64_t *shapes[] = {(int64_t[]){n, columns}, (int64_t[]){m, 2}};
  rows[0] = positive[0] = -9;
  return net_run_shaped(context, shapes, inputs, outputs, reported);
}

static void assert_refused(net_status status, const char *cause) {
  assert(status == NET_BAD_SHAPE && strstr(net_shape_error(context), cause));
  assert(rows[0] == -9 && positive[0] == -9);
}

int main(void) {
  const net_tensor *first = net_describe()->inputs[0];
  assert(net_describe()->abi_version == 2 && first->min_shape[0] == 0 && first->max_shape[0] == 40);
  for (int i = 0; i < NET_INPUT_0_MAX_ELEMENTS; i++) x[i] = i % 4, y[i] = -2;
  assert(net_create(&(net_options){.size = sizeof(net_options), .threads = 2}, &context) == NET_OK);
  int before = allocations;

  for (int64_t n = 40; n > 0; n -= 2) {
    assert(run(n, n, 2) == NET_OK && !*net_shape_error(context));
    assert(rows_shape[0] == n / 2 && rows_shape[1] == 4 && positive_shape[0] == n / 2);
    assert(rows[0] == -2 && rows[2 * n - 1] == 1 && positive[n / 2 - 1] == 1);
  }
  const int64_t *empty[] = {(int64_t[]){0, 2}, (int64_t[]){0, 2}};
  assert(net_run_shaped(context, empty, (const void *[]){0, 0}, outputs, reported) == NET_OK);
  assert(rows_shape[0] == 0 && positive_shape[0] == 0);

  const int64_t *six[] = {(int64_t[]){6, 2}, (int64_t[]){6, 2}};
  assert(net_output_shapes(context, six, reported) == NET_OK);
  assert(rows_shape[0] == 3 && positive_shape[0] >= 12);
  assert(net_run_shaped(context, six, (const void *[]){x, 0}, outputs, reported) == NET_BAD_ARGUMENT);
  assert(net_run_shaped(context, NULL, inputs, outputs, reported) == NET_BAD_ARGUMENT);

  assert_refused(run(42, 42, 2), "axis 0 of input 'x' is 42, and must be from 0 to 40");
  assert_refused(run(-2, -2, 2), "is -2");
  assert_refused(run(4, 4, 3), "axis 1 of input 'x' is 3, and must be 2");
  assert_refused(run(4, 6, 2), "input 'y' is 6, and an earlier input makes n 4");
  assert_refused(run(5, 5, 2), "and n is 5");
  assert_refused(net_run(context, NET_BATCH, inputs, outputs), "depend on the data");
  assert(run(2, 2, 2) == NET_OK && allocations == before);
  net_destroy(context);
  return 0;
}
