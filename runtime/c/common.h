/* What the runtimes of all targets share. */
#ifndef LC_COMMON_H
#define LC_COMMON_H

#include "model.h"

extern const model_info lc_info;

/* Also clears `*context`. */
model_status lc_check_create(const model_options *options, model_context **context);

model_status lc_check_run(const model_context *context, int64_t batch, const void *const *inputs,
                          void *const *outputs);

#endif
