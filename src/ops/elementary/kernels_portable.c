#include "ops/elementary/template.h"

void rota_elementary_portable(const rota_elements *elements) {
    run(elements);
}
