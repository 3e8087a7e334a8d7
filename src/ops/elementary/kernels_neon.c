#define VECTORS_NEON
#include "ops/elementary/template.h"

void rota_elementary_neon(const rota_elements *elements) {
    run(elements);
}
