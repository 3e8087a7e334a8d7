/* Tells which kind of request the body of an HTTP request is. Only its bytes decide, since clients
 * send any Content-Type or none. */
#include "base/tensor.h"
#include "formats/contents.h"
#include "formats/npy.h"
#include "formats/npz.h"
#include "inference/rules.h"

#include <ctype.h>
#include <stdlib.h>

#define HEADER_LENGTH "Inference-Header-Content-Length"

static bool is_array_file(rota_bytes body) {
    return body.size > 0 && *body.data != '{' && (starts_with(body, NPY_MAGIC) || is_zip(body));
}

static const char *guess_type(rota_bytes body) {
    static const struct {
        const char *start, *type;
    } known[] = {
        {"\x89PNG", "a PNG image: decode it first"},
        {"\xFF\xD8\xFF", "a JPEG image: decode it first"},
        {"GIF8", "a GIF image: decode it first"},
        {"--", "a multipart form: curl sends a file by itself with --data-binary"},
        {"\x1F\x8B", "gzip, which needs the header \"Content-Encoding: gzip\""},
        {"\x80", "a pickle"},
        {"\xFF\xFE", "text in UTF-16: save it as UTF-8"},
        {"\xFE\xFF", "text in UTF-16: save it as UTF-8"},
        {"[", "a list with no name"},
    };
    for (size_t i = 0; i < ROTA_COUNT(known); i++)
        if (starts_with(body, known[i].start))
            return known[i].type;
    return body.size == 0 ? "empty" : is_array_file(body) ? "a file for the route generate" : NULL;
}

static rota_status refuse_type(rota_bytes body, bool may_be_plain, rota_error *error) {
    const char *type = guess_type(body);
    return refuse(error, "the body must be a JSON object%s%s%s",
                  may_be_plain ? ", a .npy file or a .npz file"
                               : ", or binary tensors with the header " HEADER_LENGTH
                                 " (generate also takes .npy and .npz)",
                  type ? ", and this is " : "", type ? type : "");
}

/* The outline needs a 0 after the JSON, where binary data may begin. */
static rota_status outline_json(json_outline *outline, rota_bytes json, rota_error *error) {
    char *end = (char *)json.data + json.size, saved = *end;
    if (saved)
        *end = '\0';
    rota_status status = outline_read(outline, json, error);
    if (saved)
        *end = saved;
    return status;
}

static rota_status read_json(inference *self, rota_bytes json, rota_bytes binary, bool may_be_plain,
                             rota_error *error) {
    json_outline outline = {MAX_JSON_DEPTH, MAX_JSON_BYTES};
    rota_status status = outline_json(&outline, json, error);
    if (status == ROTA_OK && node_is(outline.root, '{'))
        status = read_json_request(self, &outline, binary, may_be_plain, error);
    else if (status == ROTA_OK || (status == ROTA_INVALID &&
                                   *rota_json_skip_spaces(skip_byte_order_mark(json).data) != '{'))
        status = refuse_type(json, may_be_plain, error);
    outline_free(&outline);
    return status;
}

/* Triton's raw request: one row of the only input, whose size gives the axis that varies. */
static rota_status read_raw(inference *self, rota_bytes body, rota_error *error) {
    const rota_entry *entry = self->entry;
    if (entry->inputs.count != 1)
        return refuse(error, "it needs a model with one input, and this has %zu",
                      entry->inputs.count);
    const rota_port *port = &entry->inputs.items->port;
    wire_type wire = declared_wire(port, entry->is_batched ? 1 : NO_ROWS);
    given_input input = {
        {port->name, strlen(port->name)}, {wire.name, strlen(wire.name)}, wire.rank, .bytes = body};
    int64_t *varying = NULL;
    size_t step = rota_dtype_size(wire.dtype);
    for (uint32_t axis = 0; axis < wire.rank; axis++) {
        if ((input.dims[axis] = wire.dims[axis]) >= 0)
            step *= (size_t)wire.dims[axis];
        else if (varying)
            return refuse(error, "input \"%s\" has several axes that vary, so it needs a shape",
                          port->name);
        else
            varying = &input.dims[axis];
    }
    if (varying && (step == 0 || body.size % step != 0))
        return refuse(error, "input \"%s\" needs a multiple of %zu bytes, and it has %zu",
                      port->name, step, body.size);
    if (varying)
        *varying = (int64_t)(body.size / step);
    self->prefers_binary = true;
    return inference_apply(self, &(given_request){.inputs = &input, .input_count = 1}, error);
}

rota_status inference_read(inference *self, rota_bytes body, const char *header_length,
                           bool may_be_plain, rota_error *error) {
    body.data = body.size ? body.data : "";
    if (!header_length && may_be_plain && is_array_file(body))
        return read_array_request(self, body, error);
    char *end = NULL;
    size_t length = header_length ? strtoull(header_length, &end, 10) : body.size;
    if (header_length && (!isdigit((unsigned char)*header_length) || *end || length > body.size))
        return refuse(error, HEADER_LENGTH " must be from 0 to the body's %zu bytes", body.size);
    if (!header_length || length > 0)
        return read_json(self, (rota_bytes){body.data, length},
                         (rota_bytes){body.data + length, body.size - length}, may_be_plain, error);
    ROTA_TRY_IN(read_raw(self, body, error), error, "a raw request");
    return ROTA_OK;
}

/* Only a datatype that ends in 64 is converted, and an escape could hide one. */
static bool may_convert(rota_bytes json) {
    return memmem(json.data, json.size, "64\"", 3) || memchr(json.data, '\\', json.size);
}

size_t inference_body_size(rota_bytes body, const char *header_length) {
    enum {
        LEAST_ZIP_WORK = 1 << 20 /* what it unpacks to is not known yet */
    };
    if (!header_length)
        return is_array_file(body) && is_zip(body) ? body.size + LEAST_ZIP_WORK : body.size;
    size_t json = strtoull(header_length, NULL, 10);
    if (json >= body.size || json > MAX_JSON_BYTES || may_convert((rota_bytes){body.data, json}))
        return body.size;
    return json + (body.size - json) / BINARY_SPEEDUP;
}
