#define VECTORS_AVX2
#define KERNELS rota_convolution_avx2
#include "ops/convolution/kernels_template.h"
