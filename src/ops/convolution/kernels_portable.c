#define KERNELS rota_convolution_portable
#include "ops/convolution/kernels_template.h"
