#define VECTORS_AVX512
#include "ops/rows/softmax_template.h"

const rota_row_kernels rota_rows_avx512 = {softmax};
