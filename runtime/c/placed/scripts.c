#include "scripts.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

_Thread_local lc_failure lc_last_failure;

typedef struct {
  model_context *const *parts;
  int32_t entry;
  const void *const *inputs;
  void *const *outputs;
  pthread_mutex_t lock; /* over all that follows */
  pthread_cond_t changed;
  char *is_copied;
  model_status status; /* the first failure */
  lc_failure failure;
} team;

typedef struct {
  team *team;
  int part;
  pthread_t thread;
} member;

model_status lc_noting_failure(int part, model_status status) {
  if (status != MODEL_OK)
    snprintf(lc_last_failure.text, sizeof lc_last_failure.text, "%s",
             lc_model.parts[part].driver_error());
  return status;
}

static void *address_of(const team *team, lc_place place) {
  if (place.space == LC_INPUT) return (char *)team->inputs[place.number] + place.offset;
  if (place.space == LC_OUTPUT) return (char *)team->outputs[place.number] + place.offset;
  uintptr_t state = lc_model.parts[place.number].state_address(team->parts[place.number]);
  return (void *)(state + place.offset);
}

/* Of a GPU and the host, only the GPU's part can reach both. */
static model_status copy(const team *team, const lc_instruction *copy) {
  lc_place from = copy->from, to = copy->to;
  int is_outward =
      to.space != LC_STATE || (from.space == LC_STATE && lc_model.parts[from.number].gpu >= 0);
  lc_place own = is_outward ? from : to;
  void *other = address_of(team, is_outward ? to : from);
  lc_transfer *transfer = lc_model.parts[own.number].transfer;
  return lc_noting_failure(
      own.number, transfer(team->parts[own.number], own.offset, other, copy->bytes, !is_outward));
}

static model_status perform(const team *team, int part, const lc_instruction *instruction) {
  if (instruction->action == LC_COPY) return copy(team, instruction);
  if (instruction->action == LC_AWAIT) return MODEL_OK;
  lc_call *call = lc_model.parts[part].call;
  return lc_noting_failure(part, call(team->parts[part], instruction->number, NULL, NULL));
}

/* Tells the others how an instruction went, and waits if it says so. False if the run has failed. */
static int settle(team *team, const lc_instruction *instruction, model_status status) {
  pthread_mutex_lock(&team->lock);
  if (status != MODEL_OK && team->status == MODEL_OK)
    team->status = status, team->failure = lc_last_failure;
  if (instruction->action == LC_COPY) team->is_copied[instruction->number] = 1;
  pthread_cond_broadcast(&team->changed);
  while (instruction->action == LC_AWAIT && !team->is_copied[instruction->number] &&
         team->status == MODEL_OK)
    pthread_cond_wait(&team->changed, &team->lock);
  int goes_on = team->status == MODEL_OK;
  pthread_mutex_unlock(&team->lock);
  return goes_on;
}

static void *follow_script(void *argument) {
  const member *self = argument;
  const lc_instruction *next = lc_model.parts[self->part].scripts[self->team->entry];
  while (next->action != LC_END && settle(self->team, next, perform(self->team, self->part, next)))
    next++;
  return NULL;
}

model_status lc_follow_scripts(model_context *const *parts, int32_t entry,
                               const void *const *inputs, void *const *outputs) {
  char is_copied[lc_model.copy_count + 1];
  memset(is_copied, 0, sizeof is_copied);
  team team = {parts, entry, inputs, outputs, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER,
               is_copied};
  member members[lc_model.part_count];
  for (int part = 0; part < lc_model.part_count; part++) members[part] = (member){&team, part};

  int started = 1; /* the first part has the caller's thread */
  while (started < lc_model.part_count &&
         !pthread_create(&members[started].thread, NULL, follow_script, &members[started]))
    started++;
  if (started == lc_model.part_count) follow_script(&members[0]);
  else settle(&team, &(lc_instruction){LC_END}, MODEL_NO_THREADS);
  while (--started > 0) pthread_join(members[started].thread, NULL);
  lc_last_failure = team.failure;
  return team.status;
}
