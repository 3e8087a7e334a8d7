/* A request that came as a .npy or .npz file. It is read twice, so that nothing is unpacked until
 * all of its arrays are known to fit. */
#include "base/tensor.h"
#include "formats/contents.h"
#include "formats/npy.h"
#include "formats/npz.h"
#include "inference/rules.h"

#include <ctype.h>
#include <stdlib.h>

typedef struct reader {
    inference *request;
    given_request given;
    size_t unpacked_bytes, loaded_count;
} reader;

/* np.savez numbers the arrays that it gets without names. Those go to the inputs in order. */
static const char *input_name(const rota_buffers *ports, const char *key) {
    if (strncmp(key, "arr_", 4) != 0 || !isdigit((unsigned char)key[4]))
        return key;
    for (size_t i = 0; i < ports->count; i++)
        if (strcmp(ports->items[i].port.name, key) == 0)
            return key;
    char *end;
    size_t place = strtoul(key + 4, &end, 10);
    return !*end && place < ports->count ? ports->items[place].port.name : key;
}

static rota_status describe(void *context, const char *key, const stored_array *array,
                            rota_error *error) {
    reader *self = context;
    const rota_buffers *ports = &self->request->entry->inputs;
    if (self->given.input_count > ports->count)
        return refuse(error, "the archive has more arrays than the %zu inputs", ports->count);
    self->unpacked_bytes += array->data ? 0 : rota_type_size(array->type);
    if (self->unpacked_bytes > self->request->most_unpacked)
        return rota_fail(error, ROTA_LIMIT,
                         "once it is unpacked, the body is past the limit of %zu bytes that "
                         "--max-body sets",
                         self->request->most_unpacked);
    const char *name = input_name(ports, key);
    given_input *input = &self->given.inputs[self->given.input_count++];
    *input = (given_input){{name, strlen(name)}, .rank = array->type.rank, .form = IN_ARRAY_FILE};
    memcpy(input->dims, array->dims, array->type.rank * sizeof *input->dims);
    return keep_text(self->request, input->name, &input->name.data, error);
}

static rota_status load(void *context, const char *key, const stored_array *array,
                        rota_error *error) {
    (void)key;
    reader *self = context;
    const given_input *input = &self->given.inputs[self->loaded_count++];
    const rota_port *port = &self->request->entry->inputs.items[input->port].port;
    rota_type type = {port->type.dtype, (uint32_t)input->rank, input->dims};
    ROTA_TRY_IN(load_array(array, (rota_tensor){type, self->request->inputs[input->port]}, error),
                error, "input \"%s\"", port->name);
    return ROTA_OK;
}

static rota_status visit(reader *self, rota_bytes body, array_function *action, rota_error *error) {
    if (is_zip(body))
        return read_npz(body, "JSON, .npy or .npz", action, self, error);
    const rota_buffers *ports = &self->request->entry->inputs;
    if (ports->count != 1)
        return refuse(error,
                      "a .npy file is one array, and the model has %zu inputs: send .npz or JSON",
                      ports->count);
    if (!memchr(body.data, '\n', body.size))
        return refuse(error, "the .npy file is cut short, or has lost its line ends: curl sends a "
                             "file whole with --data-binary, not with -d");
    stored_array array;
    ROTA_TRY_IN(parse_npy(body, body.size, &array, error), error, "the .npy body");
    return action(self, ports->items->port.name, &array, error);
}

rota_status read_array_request(inference *self, rota_bytes body, rota_error *error) {
    reader in = {self};
    self->is_plain = true;
    KEEP(self, in.given.inputs, self->entry->inputs.count + 1, error);
    ROTA_TRY(visit(&in, body, describe, error));
    ROTA_TRY(inference_apply(self, &in.given, error));
    return visit(&in, body, load, error);
}
