/* The body of a reply to a request for inference. */
#include "base/stream.h"
#include "formats/json_tensor.h"
#include "server/question.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static void add_text(struct evbuffer *to, const char *text) {
    evbuffer_add(to, text, strlen(text));
}

static void add_field(struct evbuffer *to, const char *key, const char *text) {
    add_text(to, key);
    add_json(to, json_string_nocheck(text));
}

static rota_bytes bytes_of(const question *self, const answer_labels *labels, size_t index) {
    size_t size = self->program->batching.outputs.items[index].size;
    if (labels->is_one_row)
        return (rota_bytes){self->outputs[index] + labels->row * size, size};
    return (rota_bytes){self->outputs[index], size * self->rows};
}

static rota_status add_plain_output(const rota_port *port, rota_bytes bytes, struct evbuffer *to,
                                    rota_error *error) {
    char *text;
    size_t size;
    FILE *stream = rota_open_memory_stream(&text, &size);
    if (!stream)
        return rota_fail_memory(error);
    print_json_tensor(stream, (rota_tensor){port->type, (void *)bytes.data});
    if (fclose(stream) != 0)
        return rota_fail_memory(error);
    add_field(to, ",", port->name);
    add_text(to, ":");
    evbuffer_add(to, text, size);
    free(text);
    return ROTA_OK;
}

static void add_output(const rota_port *port, int64_t axis, rota_bytes bytes, bool is_binary,
                       struct evbuffer *to) {
    wire_type wire = to_wire(port->type, axis);
    add_field(to, "{\"name\":", port->name);
    evbuffer_add_printf(to, ",\"datatype\":\"%s\",\"shape\":[", wire.name);
    write_wire_data(to, ROTA_I64, (const char *)wire.dims, wire.rank * sizeof *wire.dims);
    if (is_binary) {
        evbuffer_add_printf(to, "],\"parameters\":{\"binary_data_size\":%zu}}", bytes.size);
        return;
    }
    add_text(to, "],\"data\":[");
    write_wire_data(to, wire.dtype, bytes.data, bytes.size);
    add_text(to, "]}");
}

static void add_parameters(const answer_labels *labels, struct evbuffer *to) {
    if (!labels->counter && !labels->is_provisional)
        return;
    add_text(to, ",\"parameters\":{");
    if (labels->counter)
        evbuffer_add_printf(to, "\"%s\":%" PRIu64 ",\"row\":%zu", labels->counter, labels->count,
                            labels->row);
    if (labels->frame) {
        evbuffer_add_printf(to, ",\"epoch\":%" PRIu64 ",\"machines\":\"", labels->frame->epoch);
        for (size_t part = 0; part < labels->frame->part_count; part++)
            evbuffer_add_printf(to, "%s%u", part ? "," : "", labels->frame->renderers[part]);
        add_text(to, "\"");
    }
    if (labels->is_provisional)
        evbuffer_add_printf(to, "%s\"provisional\":true", labels->counter ? "," : "");
    add_text(to, "}");
}

static rota_status add_answer(const question *self, const answer_labels *labels,
                              struct evbuffer *to, size_t *json_length, rota_error *error) {
    const rota_buffer *ports = self->program->batching.outputs.items;
    add_field(to, "{\"model_name\":", labels->name);
    evbuffer_add_printf(to, ",\"model_version\":\"%" PRIu64 "\"", labels->version);
    if (self->id)
        add_field(to, ",\"id\":", json_string_value(self->id));
    add_parameters(labels, to);
    add_text(to, self->is_plain ? "" : ",\"outputs\":[");
    bool has_binary = false;
    for (const wanted_output *each = self->wanted; each < self->wanted + self->wanted_count;
         each++) {
        rota_bytes bytes = bytes_of(self, labels, each->port);
        bool is_binary = each->is_binary && !labels->is_one_row;
        has_binary |= is_binary;
        if (self->is_plain) {
            ROTA_TRY(add_plain_output(&ports[each->port].port, bytes, to, error));
            continue;
        }
        add_text(to, each > self->wanted ? "," : "");
        add_output(&ports[each->port].port,
                   labels->is_one_row && self->axis != NO_ROWS ? 1 : self->axis, bytes, is_binary,
                   to);
    }
    add_text(to, self->is_plain ? "}" : "]}");
    *json_length = has_binary ? evbuffer_get_length(to) : 0;
    for (const wanted_output *each = self->wanted;
         has_binary && each < self->wanted + self->wanted_count; each++)
        if (each->is_binary) {
            rota_bytes bytes = bytes_of(self, labels, each->port);
            evbuffer_add(to, bytes.data, bytes.size);
        }
    return ROTA_OK;
}

rota_status write_answer(const question *self, const answer_labels *labels, struct evbuffer *to,
                         size_t *json_length, rota_error *error) {
    rota_status status = ATTEMPT(add_answer(self, labels, to, json_length, error), error);
    if (status != ROTA_OK)
        evbuffer_drain(to, SIZE_MAX);
    ROTA_TRY_IN(status, error, "the program ran, but its answer cannot be written");
    return ROTA_OK;
}

answer_labels labels_for(const deployment *serving) {
    return (answer_labels){serving->model->name, serving->version};
}

void send_answer(request *asked, const question *answered, const answer_labels *labels) {
    size_t json_length = 0;
    rota_error error;
    if (write_answer(answered, labels, evhttp_request_get_output_buffer(asked), &json_length,
                     &error) != ROTA_OK) {
        reply_with_failure(asked, &error);
        return;
    }
    char text[24];
    if (json_length > 0) {
        snprintf(text, sizeof text, "%zu", json_length);
        add_header(asked, "Inference-Header-Content-Length", text);
    }
    send_reply(asked, HTTP_OK, json_length ? "application/octet-stream" : "application/json");
}
