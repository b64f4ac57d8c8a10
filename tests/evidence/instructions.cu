// Instructions that no reference kernel shows at their edges. Each thread has one element of each array.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define KERNEL(name, In, Out, ...)                                         \
  extern "C" __global__ void name(const In *x, const In *y, Out *result) { \
    int at = blockIdx.x * blockDim.x + threadIdx.x;                        \
    In a = x[at], b = y[at];                                               \
    result[at] = __VA_ARGS__;                                              \
  }

KERNEL(from_fp16, half, float, __half2float(a))
KERNEL(from_bf16, nv_bfloat16, float, __bfloat162float(a))
KERNEL(to_fp16, float, half2, __floats2half2_rn(a, b))
KERNEL(to_bf16, float, nv_bfloat162, __floats2bfloat162_rn(a, b))
KERNEL(double_to_fp16, double, half, __double2half(a))
KERNEL(multiply_fp16, half2, half2, __hmul2(a, b))
KERNEL(multiply_bf16, nv_bfloat162, nv_bfloat162, __hmul2(a, b))
KERNEL(sine, double, double, sin(a))
KERNEL(power, double, double, pow(a, b))
