#define VECTORS_AVX512
#define KERNELS rota_convolution_avx512
#include "ops/convolution/kernels_template.h"
