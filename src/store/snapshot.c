#include "store/snapshot.h"

#include "base/error.h"
#include "base/json.h"

#include <stdlib.h>
#include <string.h>

static json_t *describe_port(const rota_port *port) {
    json_t *shape = json_array();
    for (uint32_t axis = 0; axis < port->type.rank; axis++)
        json_array_append_new(shape, json_integer(port->type.dims[axis]));
    return json_pack("{ss ss so}", "name", port->name, "dtype", rota_dtype_name(port->type.dtype),
                     "shape", shape);
}

/* With a key of their own, 0.1.0 cannot take sessions for a shared state. */
static const char *ports_key(const rota_program *program) {
    return program->has_sessions ? "session_state" : "state";
}

rota_status pack_snapshot(const rota_program *program, rota_bytes data, rota_pages *pages,
                          size_t *size, rota_error *error) {
    const rota_buffers *state = &program->state;
    json_t *ports = json_array();
    for (size_t i = 0; i < state->count; i++)
        json_array_append_new(ports, describe_port(&state->items[i].port));
    json_t *manifest =
        json_pack("{si so}", "snapshot", SNAPSHOT_VERSION, ports_key(program), ports);
    if (program->has_sessions)
        json_object_set_new(manifest, "session_bytes", json_integer((json_int_t)data.size));
    char *text = json_dumps(manifest, JSON_COMPACT);
    rota_status status =
        text ? rota_file_assemble((rota_bytes){text, strlen(text)}, &data, 1, pages, size, error)
             : rota_fail_memory(error);
    free(text);
    json_decref(manifest);
    return status;
}

/* The container pads its data, so the manifest has the size of the sessions. */
static rota_status fit_data(json_t *manifest, const rota_program *program, rota_bytes *data,
                            rota_error *error) {
    size_t size = program->has_sessions
                      ? (size_t)json_integer_value(json_object_get(manifest, "session_bytes"))
                      : program->state.size;
    if (program->has_sessions ? size > data->size : size != data->size)
        return rota_fail(error, ROTA_INVALID, "the snapshot is of other state: its size differs");
    data->size = size;
    return ROTA_OK;
}

static rota_status check_fit(json_t *manifest, const rota_program *program, rota_error *error) {
    const rota_buffers *state = &program->state;
    json_int_t version = json_integer_value(json_object_get(manifest, "snapshot"));
    json_t *ports = json_object_get(manifest, ports_key(program));
    if (version < 1)
        return rota_fail(error, ROTA_INVALID, "it is a program, and not a snapshot of state");
    if (version > SNAPSHOT_VERSION)
        return rota_fail(
            error, ROTA_INVALID,
            "the snapshot's version %lld is newer than this Rota reads (%d): upgrade Rota", version,
            SNAPSHOT_VERSION);
    if (!ports)
        return rota_fail(error, ROTA_INVALID, "the snapshot is of other state: the program has %s",
                         program->has_sessions ? "sessions, and it has none" : "no sessions");
    for (size_t i = 0; i < state->count; i++) {
        const rota_port *port = &state->items[i].port;
        json_t *wanted = describe_port(port);
        bool is_same = json_equal(wanted, json_array_get(ports, i));
        json_decref(wanted);
        if (!is_same)
            return rota_fail(error, ROTA_INVALID,
                             "the snapshot is of other state: it has no \"%s\": %s", port->name,
                             rota_type_text(port->type).text);
    }
    if (json_array_size(ports) != state->count)
        return rota_fail(error, ROTA_INVALID,
                         "the snapshot is of other state: it has more than the program's");
    return ROTA_OK;
}

rota_status open_snapshot(const rota_program *program, rota_bytes bytes, rota_file *file,
                          rota_error *error) {
    rota_status status = rota_file_copy(bytes, file, error);
    if (status == ROTA_BAD_PROGRAM)
        return rota_fail(error, ROTA_INVALID, "it is no snapshot of state, or a damaged one");
    ROTA_TRY(status);
    json_t *manifest;
    status = rota_json_parse(file->manifest.data, file->manifest.size, 0, &manifest, error);
    if (status != ROTA_NO_MEMORY)
        status = check_fit(manifest, program, error);
    if (status == ROTA_OK)
        status = fit_data(manifest, program, &file->data, error);
    json_decref(manifest);
    if (status != ROTA_OK)
        rota_file_close(file);
    return status;
}

rota_status write_snapshot(const store *disk, const char *folder, const char *name,
                           const rota_program *program, rota_bytes state, rota_error *error) {
    rota_pages pages;
    size_t size;
    ROTA_TRY(pack_snapshot(program, state, &pages, &size, error));
    rota_status status = store_write(disk, folder, name, (rota_bytes){pages.data, size}, error);
    rota_pages_unmap(&pages);
    return status;
}
