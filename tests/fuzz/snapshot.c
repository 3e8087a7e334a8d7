/* A snapshot's manifest, a line break, and its data. One that is accepted becomes the state. */
#include "server/snapshot.h"
#include "rig/fuzz.h"

static rota_program *program;
static rota_resident *resident;

static void close_resident(void) {
    rota_resident_destroy(resident);
    rota_program_release(program);
}

static void open_resident(void) {
    program = program_with("'state':[{'name':'total','type':'i64[]'},{'name':'grid','type':"
                           "'f32[2,3]'}],'entries':[{'steps':[]}]");
    rota_bytes file = program->file.contents;
    rota_resident_options options = {sizeof options, .backend = "thread", .threads = 1};
    ensure(
        succeeds(rota_resident_create_memory(file.data, file.size, &options, &resident, &error)));
    ensure(atexit(close_resident) == 0);
}

static rota_file taken_snapshot(void) {
    rota_pages pages;
    size_t size;
    rota_file file;
    ensure(succeeds(take_snapshot(resident, program, ROTA_NO_DEADLINE, &pages, &size, &error)));
    ensure(succeeds(rota_file_copy((rota_bytes){pages.data, size}, &file, &error)));
    rota_pages_unmap(&pages);
    return file;
}

static void check_state(rota_bytes given) {
    char padded[2 * ROTA_ALIGNMENT] = {0};
    ensure(given.size <= sizeof padded);
    memcpy(padded, given.data, given.size);
    rota_file file = taken_snapshot();
    for (size_t i = 0; i < program->state.count; i++) {
        const rota_buffer *buffer = &program->state.items[i];
        ensure(memcmp(file.data.data + buffer->offset, padded + buffer->offset, buffer->size) == 0);
    }
    rota_file_close(&file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const char *start = (const char *)data;
    const char *end = memchr(start, '\n', size);
    if (!end)
        return 0;
    if (!resident)
        open_resident();
    rota_bytes manifest = {start, (size_t)(end - start)};
    rota_bytes state = {end + 1, size - manifest.size - 1};
    rota_pages pages;
    ensure(succeeds(rota_file_assemble(manifest, &state, 1, &pages, &size, &error)));
    if (succeeds(restore_snapshot(resident, program, (rota_bytes){pages.data, size},
                                  ROTA_NO_DEADLINE, &error))) {
        check_state(state);
        accepted_count++;
    }
    rota_pages_unmap(&pages);
    return 0;
}

void make_seeds(void) {
    if (!resident)
        open_resident();
    rota_file file = taken_snapshot();
    add_quoted_seed("%.*s\n%0*d", (int)file.manifest.size, file.manifest.data, (int)file.data.size,
                    7);
    rota_file_close(&file);
}
