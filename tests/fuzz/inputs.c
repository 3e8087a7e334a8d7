/* An input file of `rota run`: .npz, .npy or JSON, of one request or of a stack. */
#include "cli/inputs.h"
#include "formats/contents.h"
#include "formats/npy.h"
#include "program/sizes.h"
#include "rig/fuzz.h"

#include <limits.h>
#include <zip.h>

static const char *const signatures[] = {
    "'steps':[],'inputs':[{'name':'x','type':'f32[2,3]'}]",
    "'steps':[],'inputs':[{'name':'x','type':'f32[2,3]'},{'name':'p.w','type':'c64[2]'},"
    "{'name':'p.b.0','type':'u8[]'}]",
    "'sizes':{'n':5},'inputs':[{'name':'x','type':'f32[n,3]'},{'name':'p.w','type':'c64[n]'},"
    "{'name':'p.b.0','type':'u8[]'}],'outputs':[{'name':'y','type':'f32[n,3]'}],"
    "'steps':[{'op':'copy','from':'x','to':'y'}]",
};

static const rota_entry *entry_for(size_t signature) {
    static rota_program *programs[ROTA_COUNT(signatures)];
    if (!programs[signature]) {
        char keys[512];
        snprintf(keys, sizeof keys, "'entries':[{%s}]", signatures[signature]);
        programs[signature] = program_with(keys);
    }
    return programs[signature]->entries;
}

static void check_requests(stack *requests) {
    const rota_entry *entry = requests->entry;
    ensure(succeeds(make_outputs(requests, &error)));
    for (size_t request = 0; request < requests->count; request++) {
        rota_tensor inputs[3];
        for (size_t i = 0; i < entry->inputs.count; i++)
            inputs[i] = request_tensor(requests, &requests->inputs, i, request);
        rota_tensor output = {0};
        if (entry->outputs.count > 0)
            output = request_tensor(requests, &requests->outputs, 0, request);
        ensure(succeeds(rota_check_ports(entry, inputs, entry->inputs.count, &output,
                                         entry->outputs.count, &(rota_sizes){0}, &error)));
    }
    accepted_count++;
}

static void read_for(const rota_entry *entry, char *path, bool may_be_stack) {
    rota_tensor own[4] = {0}; /* the inputs, and last the output */
    for (size_t i = 0; i < entry->inputs.count; i++)
        own[i].data = exact_memory(entry->inputs.items[i].size);
    own[3].data = exact_memory(entry->outputs.size);
    stack requests = {0};
    ensure(succeeds(begin_stack(&requests, entry, own, &own[3], &error)));
    if (succeeds(read_inputs(&requests, may_be_stack, &path, 1, &error)) &&
        succeeds(find_stack_sizes(&requests, &error)))
        check_requests(&requests);
    rota_arena_free(&requests.arena);
    for (size_t i = 0; i < ROTA_COUNT(own); i++)
        free(own[i].data);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *path = (char *)write_scratch("input", (rota_bytes){(const char *)data, size});
    read_for(entry_for(0), path, true);
    read_for(entry_for(1), path, true);
    read_for(entry_for(1), path, false);
    read_for(entry_for(2), path, true);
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
    static char zeros[96];
    const rota_tensor stacks[] = {{{ROTA_F32, 3, (const int64_t[]){4, 2, 3}}, zeros},
                                  {{ROTA_C64, 2, (const int64_t[]){4, 2}}, zeros},
                                  {{ROTA_U8, 1, (const int64_t[]){4}}, zeros}};
    for (size_t i = 0; i < 3; i++)
        add_member(zip, names[i], is_stack ? stacks[i] : stack_item(stacks[i], 0), method);
    ensure(zip_close(zip) == 0 && for_each_file(path, add_seed) == 1);
}

void make_seeds(void) {
    add_archive((const char *[]){"x.npy", "p.w.npy", "p.b.0.npy"}, false, ZIP_CM_STORE);
    add_archive((const char *[]){"x.npy", "p.w.npy", "p.b.0.npy"}, true, ZIP_CM_DEFLATE);
    add_archive((const char *[]){"arr_0.npy", "arr_1.npy", "arr_2.npy"}, true, ZIP_CM_STORE);
    add_quoted_seed("[[1,2,3],[4,5,6]]");
    add_quoted_seed("[]");
    add_quoted_seed("{'x':[[[1,2,3]],[[4,5,6],[7,8,9]]],'p':{'w':[[[1,2]],[3,4]],'b':[[7,8]]}}");
    add_quoted_seed("{'x':[[1,2,3],[4,5,NaN]],'p':{'w':[[1,2],[3,4]],'b':[7]}}");
    add_quoted_seed("{'x':[[[1,2,3],[4,5,6]]],'p.w':[[[1,2],[3,4]]],'p.b.0':[7]}");
}
