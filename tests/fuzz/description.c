/* program.json, through `rota build`. What it builds must load. No compiler is started, and the
 * only files that it can name are its own. */
#include "cli/command.h"
#include "cli/compiler.h"
#include "formats/npy.h"
#include "rig/programs.h"

#include <limits.h>

exit_code report(exit_code code, const rota_error *failure) {
    ensure(failure->status != ROTA_OK && *failure->message);
    error = *failure;
    return code;
}

rota_status compile_kernels(const compile_request *request, rota_bytes *library, json_t *features,
                            rota_error *failure) {
    (void)library;
    (void)features;
    json_t *lists[] = {request->sources, request->cflags, request->ldflags};
    for (size_t list = 0; list < ROTA_COUNT(lists); list++)
        for (size_t i = 0; i < json_array_size(lists[list]); i++)
            ensure(json_is_string(json_array_get(lists[list], i)));
    return rota_fail(failure, ROTA_FAILED, "there is no compiler");
}

static const char *prepare_directory(void) {
    static char output[PATH_MAX];
    if (!*output) {
        float weights[] = {1, 2, 3, 4, 5, 6};
        snprintf(output, sizeof output, "%s/w.npy", scratch_directory());
        ensure(succeeds(write_npy(output, ROTA_TENSOR(ROTA_F32, weights, 2, 3), &error)));
        snprintf(output, sizeof output, "%s/out.rota", scratch_directory());
    }
    return output;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (memchr(data, '/', size) || memmem(data, size, "\\u002", 5))
        return 0;
    const char *output = prepare_directory();
    write_scratch("program.json", (rota_bytes){(const char *)data, size});
    options given = {.output = output, .operands = (char *[]){(char *)scratch_directory()}};
    if (build_command.run(&given) != EXIT_DONE)
        return 0;
    rota_file file;
    rota_program *program;
    ensure(succeeds(rota_file_open(output, &file, &error)));
    ensure(succeeds(rota_program_from_file(&file, ROTA_TO_INSPECT, &program, &error)));
    check_program(program);
    rota_program_release(program);
    accepted_count++;
    return 0;
}

void make_seeds(void) {
    add_quoted_seed(
        "{'sources':[],'cpu':'x86-64','cflags':['-O2'],'ldflags':['-lm'],'constants':["
        "{'name':'w','type':'f32[2,3]','file':'w.npy'},{'name':'b','type':'f32[3]','value':[1,NaN,"
        "3.5]}],'batch':[1,4],'inputs':[{'name':'x','type':'f32[2]'}],'outputs':[{'name':'y',"
        "'type':'f32[3]'}],'steps':[{'op':'matmul','a':'x','b':'w','add':'b','out':'y'}]}");
    add_quoted_seed(
        "{'place':'pin','counters':['n'],'state':[{'name':'s','type':'c64[2]','value':[[1,2],3]},"
        "{'name':'t','type':'bool[]','value':true},{'name':'u','type':'u8[0,4]'}],'entries':["
        "{'name':'get','outputs':[{'name':'y','type':'c64[2]'}],'plans':{'p':[{'op':'copy',"
        "'from':'s','to':'y'}]},'steps':[{'op':'call','plan':'p'}]},{'name':'rest','steps':[]}]}");
    add_quoted_seed(
        "{'sessions':true,'state':[{'name':'s','type':'f32[]'}],'params':[{'name':'w','type':"
        "'f32[2,3]','file':'w.npy'},{'name':'k','type':'i8[]'}],'batch':[1,2],'sizes':{'n':9},"
        "'inputs':[{'name':'x','type':'f32[n,2]'}],'outputs':[{'name':'y','type':'i32[1]'}],"
        "'steps':[{'op':'copy','from':'@sizes','to':'y'}]}");
}
