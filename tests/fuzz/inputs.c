/* An input file of `rota run`: .npz, .npy or JSON, of one request or of a stack. */
#include "cli/inputs.h"
#include "formats/contents.h"
#include "formats/npy.h"
#include "rig/fuzz.h"

#include <limits.h>
#include <zip.h>

static const char *const signatures[] = {
    "{'name':'x','type':'f32[2,3]'}",
    "{'name':'x','type':'f32[2,3]'},{'name':'p.w','type':'c64[2]'},{'name':'p.b.0','type':'u8[]'}",
};

static const rota_entry *entry_for(size_t signature) {
    static rota_program *programs[ROTA_COUNT(signatures)];
    if (!programs[signature]) {
        char keys[512];
        snprintf(keys, sizeof keys, "'entries':[{'inputs':[%s],'steps':[]}]",
                 signatures[signature]);
        programs[signature] = program_with(keys);
    }
    return programs[signature]->entries;
}

static void read_for(const rota_entry *entry, char *path, bool may_be_stack) {
    const rota_buffers *ports = &entry->inputs;
    rota_tensor own[3] = {0};
    for (size_t i = 0; i < ports->count; i++)
        own[i] = (rota_tensor){ports->items[i].port.type, exact_memory(ports->items[i].size)};
    const rota_tensor *tensors = own;
    stack requests = {.count = 1};
    if (succeeds(read_inputs(entry, &path, 1, &tensors, may_be_stack ? &requests : NULL, &error))) {
        for (size_t i = 0; i < ports->count; i++)
            ensure(rota_type_size(tensors[i].type) == requests.count * ports->items[i].size);
        accepted_count++;
    }
    rota_arena_free(&requests.arena);
    for (size_t i = 0; i < ROTA_COUNT(own); i++)
        free(own[i].data);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *path = (char *)write_scratch("input", (rota_bytes){(const char *)data, size});
    read_for(entry_for(0), path, true);
    read_for(entry_for(1), path, true);
    read_for(entry_for(1), path, false);
    return 0;
}

static void add_member(zip_t *zip, const char *name, rota_tensor tensor, int method) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/member.npy", scratch_directory());
    rota_bytes npy;
    ensure(succeeds(write_npy(path, tensor, &error)) &&
           succeeds(read_contents(path, &npy, &error)));
    if (*name == 'x')
        add_seed(npy);
    zip_int64_t index = zip_file_add(zip, name, zip_source_buffer(zip, npy.data, npy.size, 1), 0);
    ensure(index >= 0 && zip_set_file_compression(zip, (zip_uint64_t)index, method, 0) == 0 &&
           zip_file_set_dostime(zip, (zip_uint64_t)index, 0, 33, 0) == 0);
}

static void add_archive(const char *const names[3], bool is_stack, int method) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/seed.npz", scratch_directory());
    zip_t *zip = zip_open(path, ZIP_CREATE | ZIP_TRUNCATE, NULL);
    ensure(zip);
    const rota_tensor *tensors;
    stack requests = {is_stack, 4};
    ensure(succeeds(make_stacked(&requests, &entry_for(1)->inputs, &tensors, &error)));
    for (size_t i = 0; i < 3; i++)
        add_member(zip, names[i], tensors[i], method);
    ensure(zip_close(zip) == 0 && for_each_file(path, add_seed) == 1);
    rota_arena_free(&requests.arena);
}

void make_seeds(void) {
    add_archive((const char *[]){"x.npy", "p.w.npy", "p.b.0.npy"}, false, ZIP_CM_STORE);
    add_archive((const char *[]){"x.npy", "p.w.npy", "p.b.0.npy"}, true, ZIP_CM_DEFLATE);
    add_archive((const char *[]){"arr_0.npy", "arr_1.npy", "arr_2.npy"}, true, ZIP_CM_STORE);
    add_quoted_seed("[[1,2,3],[4,5,6]]");
    add_quoted_seed("[]");
    add_quoted_seed("{'x':[[1,2,3],[4,5,NaN]],'p':{'w':[[1,2],[3,4]],'b':[7]}}");
    add_quoted_seed("{'x':[[[1,2,3],[4,5,6]]],'p.w':[[[1,2],[3,4]]],'p.b.0':[7]}");
}
