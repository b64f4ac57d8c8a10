/* What the library promises to a C program. The first argument names a promise, and the second the
 * library; the exit status is 0 if it is kept. */
#define _GNU_SOURCE
#include <assert.h>
#include <dirent.h>
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "net.h"

enum { INPUTS = NET_INPUT_0_ELEMENTS, OUTPUTS = NET_OUTPUT_0_ELEMENTS };

static const char *path;
static void *library;
static __typeof__(net_create) *create;
static __typeof__(net_run) *run;
static __typeof__(net_destroy) *destroy;
static float image[INPUTS], expected[OUTPUTS];

static void load(void) {
  assert((library = dlopen(path, RTLD_NOW)));
  create = dlsym(library, "net_create");
  run = dlsym(library, "net_run");
  destroy = dlsym(library, "net_destroy");
}

static net_context *context_with(int threads) {
  net_context *context;
  assert(create(&(net_options){.size = sizeof(net_options), .threads = threads}, &context) == 0);
  return context;
}

/* The buffers end where their allocations do, and start `shift` floats into them. */
static void check_run(net_context *context, int shift) {
  float *x = malloc(sizeof image + 4 * shift), *y = malloc(sizeof expected + 4 * shift);
  memcpy(x + shift, image, sizeof image);
  assert(run(context, 1, (const void *[]){x + shift}, (void *[]){y + shift}) == 0);
  assert(memcmp(y + shift, expected, sizeof expected) == 0);
  free(x);
  free(y);
}

static void *use_own_context(void *threads) {
  net_context *context = context_with((intptr_t)threads);
  for (int turn = 0; turn < 5; turn++) check_run(context, 0);
  destroy(context);
  return NULL;
}

static int entries_in(const char *folder) {
  int count = 0;
  DIR *listing = opendir(folder);
  while (readdir(listing)) count++;
  closedir(listing);
  return count;
}

static long mapped_pages(void) {
  long pages;
  FILE *file = fopen("/proc/self/statm", "r");
  assert(fscanf(file, "%ld", &pages) == 1);
  fclose(file);
  return pages;
}

static void many_contexts(void) {
  pthread_t threads[6];
  for (intptr_t i = 0; i < 6; i++) pthread_create(&threads[i], NULL, use_own_context, (void *)(1 + i % 3));
  for (int i = 0; i < 6; i++) pthread_join(threads[i], NULL);
}

static void unaligned(void) {
  net_context *context = context_with(2);
  for (int shift = 1; shift < 16; shift++) check_run(context, shift);
  destroy(context);
}

static void forked(void) {
  net_context *context = context_with(3);
  check_run(context, 0);
  pid_t child = fork();
  check_run(context, 0);
  destroy(context);
  use_own_context((void *)2);
  if (child == 0) _exit(0);
  int status;
  assert(waitpid(child, &status, 0) == child && status == 0);
}

static void small_stack(void) {
  pthread_t thread;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 256 << 10);
  assert(pthread_create(&thread, &attributes, use_own_context, (void *)1) == 0);
  pthread_join(thread, NULL);
}

static void reloading(void) {
  long pages = 0;
  int files = entries_in("/proc/self/fd");
  for (int turn = 0; turn < 40; turn++) {
    use_own_context((void *)2);
    dlclose(library);
    assert(!dlopen(path, RTLD_NOW | RTLD_NOLOAD));
    if (turn == 4) pages = mapped_pages();
    if (turn > 4) assert(mapped_pages() <= pages + 64);
    load();
  }
  assert(entries_in("/proc/self/fd") == files);
}

static void idle(void) {
  net_context *context = context_with(4);
  check_run(context, 0);
  usleep(100000);
  clock_t before = clock();
  usleep(400000);
  assert(clock() - before < CLOCKS_PER_SEC / 50);
  destroy(context);
}

static void affinity(void) {
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  assert(sched_setaffinity(0, sizeof one, &one) == 0);
  int before = entries_in("/proc/self/task");
  net_context *context = context_with(0);
  assert(entries_in("/proc/self/task") == before);
  destroy(context);
}

int main(int argc, char **argv) {
  assert(argc == 3);
  path = argv[2];
  load();
  for (int i = 0; i < INPUTS; i++) image[i] = i * 37 % 101 / 50.0f - 1;
  net_context *first = context_with(1);
  assert(run(first, 1, (const void *[]){image}, (void *[]){expected}) == 0);
  destroy(first);

#define PROMISE(name) if (strcmp(argv[1], #name) == 0) return name(), 0;
  PROMISE(many_contexts) PROMISE(unaligned) PROMISE(forked) PROMISE(small_stack)
  PROMISE(reloading) PROMISE(idle) PROMISE(affinity)
  return 2;
}
