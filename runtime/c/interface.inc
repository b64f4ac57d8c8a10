typedef enum {
  MODEL_OK = 0,
  MODEL_BAD_ARGUMENT = 1,
  MODEL_BAD_BATCH = 2,
  MODEL_OUT_OF_MEMORY = 3,
  MODEL_NO_THREADS = 4,
  MODEL_UNSUPPORTED_CPU = 5,
  MODEL_BAD_INDEX = 6,
  MODEL_NO_DRIVER = 7,
  MODEL_OLD_DRIVER = 8,
  MODEL_NO_DEVICE = 9,
  MODEL_UNSUPPORTED_GPU = 10,
  MODEL_OUT_OF_DEVICE_MEMORY = 11,
  MODEL_DEVICE_FAILED = 12,
  MODEL_BAD_SHAPE = 13
} model_status;

typedef enum {
  MODEL_FLOAT16 = 1, MODEL_FLOAT32, MODEL_FLOAT64,
  MODEL_INT8, MODEL_INT16, MODEL_INT32, MODEL_INT64,
  MODEL_UINT8, MODEL_UINT16, MODEL_UINT32, MODEL_UINT64,
  MODEL_BOOL
} model_dtype;

/* An input or output: dense, row-major, and aligned as its element type is. */
typedef struct {
  const char *name;
  model_dtype dtype;
  int32_t rank;
  const int64_t *shape; /* the usual one, if it has a range */
  int64_t bytes;
  int32_t batch_axis; /* grows in proportion to the batch of a run; -1 if no axis does */
  const int64_t *min_shape, *max_shape; /* bounds on the shape in any run of that batch size */
} model_tensor;

typedef struct {
  int32_t abi_version;
  const char *target;
  int64_t batch; /* the batch size that the shapes are for */
  int32_t input_count;
  int32_t output_count;
  const model_tensor *const *inputs;
  const model_tensor *const *outputs;
  int64_t arena_bytes; /* what each context keeps for intermediate tensors */
  const char *why_fixed; /* NULL if a run may have any batch size */
  const char *layoutc_version; /* of the compiler that made the library */
} model_info;

typedef struct {
  uint32_t size;   /* set this to sizeof(model_options) */
  int32_t threads; /* 0 for one on each CPU that the process may use */
  int32_t device;  /* which GPU, as CUDA counts them */
} model_options;

/* Owns the memory and threads of one run at a time. Contexts share only the weights. */
typedef struct model_context model_context;

const model_info *model_describe(void);

/* `options` may be NULL. On failure, `*context` is NULL. */
model_status model_create(const model_options *options, model_context **context);

/* One pointer for each input and output, in the order of model_describe(). An output may not
 * overlap any other tensor. For CUDA, each may point to host or device memory. Allocates nothing.
 * `batch` is the number of samples in them. */
model_status model_run(model_context *context, int64_t batch,
                       const void *const *inputs, void *const *outputs);

/* Puts a run on a CUDA stream (a CUstream or cudaStream_t), after the work that is already there.
 * The tensors must live until it ends. A library for the CPU ignores `stream`, and runs at once. */
model_status model_enqueue(model_context *context, int64_t batch,
                           const void *const *inputs, void *const *outputs, void *stream);

/* The shapes of the outputs for inputs of these shapes. Each array has as many sizes as its tensor
 * has axes. A size that depends on the data is given as the most that it can be. */
model_status model_output_shapes(model_context *context, const int64_t *const *input_shapes,
                                 int64_t *const *output_shapes);

/* model_run and model_enqueue, for inputs of any shapes in the library's ranges. The outputs need
 * room for what model_output_shapes gives, and come out dense in the shapes that are written to
 * `output_shapes`. That may be NULL, unless a shape depends on the data. */
model_status model_run_shaped(model_context *context, const int64_t *const *input_shapes,
                              const void *const *inputs, void *const *outputs,
                              int64_t *const *output_shapes);
model_status model_enqueue_shaped(model_context *context, const int64_t *const *input_shapes,
                                  const void *const *inputs, void *const *outputs,
                                  int64_t *const *output_shapes, void *stream);

/* After MODEL_BAD_SHAPE: which size is wrong, and why. It lasts until the context is next used. */
const char *model_shape_error(model_context *context);

/* Waits for the enqueued runs, and tells whether any of them failed since the last wait. */
model_status model_wait(model_context *context);

/* `context` may be NULL. */
void model_destroy(model_context *context);

const char *model_status_text(model_status status);

/* After a status from MODEL_NO_DRIVER to MODEL_DEVICE_FAILED, and on the same thread: which call to
 * the NVIDIA driver failed, and the name of its error. It is empty if no call did, as always on the
 * CPU. The text lasts until the thread next calls the library. */
const char *model_driver_error(void);
