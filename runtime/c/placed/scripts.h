/* One run on several devices, each of which follows its script on a thread of its own. */
#ifndef LC_SCRIPTS_H
#define LC_SCRIPTS_H

#include "program.h"

/* What model_driver_error tells. */
typedef struct {
  char text[128];
} lc_failure;

extern _Thread_local lc_failure lc_last_failure;

/* Keeps what a part says of a failure, on the thread that met it. Gives the status. */
model_status lc_noting_failure(int part, model_status status);

/* `parts` are their contexts. After a failure, every device stops at its next instruction. */
model_status lc_follow_scripts(model_context *const *parts, int32_t entry,
                               const void *const *inputs, void *const *outputs);

#endif
