/* A snapshot's manifest, a line break, and its data. One that is accepted gives just that data. */
#include "store/snapshot.h"
#include "rig/fuzz.h"

static rota_program *program;

static void release_program(void) {
    rota_program_release(program);
}

static void make_program(void) {
    program = program_with("'state':[{'name':'total','type':'i64[]'},{'name':'grid','type':"
                           "'f32[2,3]'}],'entries':[{'steps':[]}]");
    ensure(atexit(release_program) == 0);
}

static void check_state(rota_bytes found, rota_bytes given) {
    char padded[2 * ROTA_ALIGNMENT] = {0};
    ensure(given.size <= sizeof padded && found.size == program->state.size);
    memcpy(padded, given.data, given.size);
    ensure(memcmp(found.data, padded, found.size) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const char *start = (const char *)data;
    const char *end = memchr(start, '\n', size);
    if (!end)
        return 0;
    if (!program)
        make_program();
    rota_bytes manifest = {start, (size_t)(end - start)};
    rota_bytes state = {end + 1, size - manifest.size - 1};
    rota_pages pages;
    ensure(succeeds(rota_file_assemble(manifest, &state, 1, &pages, &size, &error)));
    rota_file file;
    if (succeeds(open_snapshot(program, (rota_bytes){pages.data, size}, &file, &error))) {
        check_state(file.data, state);
        rota_file_close(&file);
        accepted_count++;
    }
    rota_pages_unmap(&pages);
    return 0;
}

void make_seeds(void) {
    if (!program)
        make_program();
    rota_pages pages;
    size_t size;
    rota_file file;
    ensure(succeeds(pack_snapshot(program,
                                  (rota_bytes){(char[2 * ROTA_ALIGNMENT]){0}, program->state.size},
                                  &pages, &size, &error)));
    ensure(succeeds(rota_file_copy((rota_bytes){pages.data, size}, &file, &error)));
    rota_pages_unmap(&pages);
    add_quoted_seed("%.*s\n%0*d", (int)file.manifest.size, file.manifest.data, (int)file.data.size,
                    7);
    rota_file_close(&file);
}
