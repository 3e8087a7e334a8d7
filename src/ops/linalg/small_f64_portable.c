typedef double real;
#define WITH_SPECTRAL
#define METHODS rota_small_f64_portable

#include "ops/linalg/small_template.h"
