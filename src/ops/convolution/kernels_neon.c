#define VECTORS_NEON
#define KERNELS rota_convolution_neon
#include "ops/convolution/kernels_template.h"
