/* What the headers from `rota header` are built on: a description of an entry's ports as the fields
 * of structs. Any thread. */
#ifndef ROTA_TYPED_H
#define ROTA_TYPED_H

#include "base.h"
#include "instance.h"
#include "params.h"
#include "program.h"
#include "session.h"
#include "tensor.h"

#define ROTA_ALIGNED_FIELD __attribute__((__aligned__(ROTA_ALIGNMENT)))
#define ROTA_GENERATED static inline __attribute__((__unused__))

ROTA_BEGIN_DECLS

/* A port, and where a struct has its data. */
typedef struct rota_port_field {
    const char *name;
    const char *text; /* as from rota_port_text */
    rota_type type;
    size_t offset;
} rota_port_field;

typedef struct rota_port_fields {
    const rota_port_field *items;
    size_t count;
} rota_port_fields;

/* An entry as a caller expects it. */
typedef struct rota_entry_signature {
    const char *entry;
    rota_port_fields inputs, outputs;
    rota_port_fields sizes; /* each an i32[] among the inputs' fields */
} rota_entry_signature;

/* Finds the entry, and checks that its ports and sizes have the signature's names, order and types.
 * Fails with ROTA_INVALID, and names the first that differs. */
ROTA_API rota_status rota_signature_match(const rota_entry_signature *signature,
                                          const rota_program *program, const rota_entry **entry,
                                          rota_error *error);

/* Gives the tensors the types that the entry's ports have at these sizes, which come in the order
 * of rota_entry_size_name. `tensors` has the inputs and then the outputs. The types of those that
 * vary point into `dims`, which has room for the sum of their ranks. Allocates nothing. Fails with
 * ROTA_INVALID if the entry does not serve the sizes. */
ROTA_API rota_status rota_entry_set_types(const rota_entry *entry, const int32_t *sizes,
                                          rota_tensor *tensors, int64_t *dims, rota_error *error);

/* Describe each field of the struct at `data` as a tensor, at its largest if it varies. */
static inline void rota_fields_tensors(rota_port_fields fields, const void *data,
                                       rota_tensor *tensors) {
    for (size_t i = 0; i < fields.count; i++) {
        tensors[i].type = fields.items[i].type;
        tensors[i].data = (void *)((uintptr_t)data + fields.items[i].offset);
    }
}

static inline void rota_fields_named(rota_port_fields fields, const void *data,
                                     rota_named_tensor *tensors) {
    for (size_t i = 0; i < fields.count; i++) {
        rota_port_fields one = {fields.items + i, 1};
        tensors[i].name = one.items->name;
        rota_fields_tensors(one, data, &tensors[i].tensor);
    }
}

ROTA_END_DECLS

#endif
