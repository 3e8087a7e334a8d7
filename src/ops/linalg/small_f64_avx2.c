#include <immintrin.h>

typedef double real;
#define WITH_SPECTRAL
#define METHODS rota_small_f64_avx2
#define AVX2(name) _mm256_##name##_pd

#include "ops/linalg/small_template.h"
