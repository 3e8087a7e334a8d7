#include "ops/rows/softmax_template.h"

const rota_row_kernels rota_rows_portable = {softmax};
