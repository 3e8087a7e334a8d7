#include "program/compare.h"

#include "base/checked.h"
#include "base/error.h"
#include "base/tensor.h"

#include <string.h>

bool rota_same_ports(const rota_buffers *old, const rota_buffers *new, rota_error *error) {
    for (size_t i = 0; i < rota_min(old->count, new->count); i++) {
        rota_port was = old->items[i].port;
        rota_port is = new->items[i].port;
        if (strcmp(was.name, is.name) != 0 || !rota_same_type(was.type, is.type)) {
            rota_error_set(error, ROTA_INVALID, "\"%s\": %s has become \"%s\": %s", was.name,
                           rota_type_text(was.type).text, is.name, rota_type_text(is.type).text);
            return false;
        }
    }
    if (old->count > new->count)
        rota_error_set(error, ROTA_INVALID, "\"%s\" is gone", old->items[new->count].port.name);
    else if (old->count < new->count)
        rota_error_set(error, ROTA_INVALID, "\"%s\" is new", new->items[old->count].port.name);
    return old->count == new->count;
}

static const rota_buffers *kept_state(const rota_program *program) {
    static const rota_buffers none;
    return rota_keeps_state(program) ? &program->state : &none;
}

rota_status rota_check_state_carries(const rota_program *old, const rota_program *new,
                                     const char *mend, rota_error *error) {
    rota_error change;
    if (rota_same_ports(kept_state(old), kept_state(new), &change))
        return ROTA_OK;
    return rota_fail(error, ROTA_INVALID, "the state cannot carry over, since %s. %s",
                     change.message, mend);
}
