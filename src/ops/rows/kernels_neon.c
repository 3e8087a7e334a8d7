#define VECTORS_NEON
#include "ops/rows/softmax_template.h"

const rota_row_kernels rota_rows_neon = {softmax};
