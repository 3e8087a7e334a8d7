/* Manifests, over a data section of zeros. A plan that is accepted and needs no code is then run,
 * since only that shows whether the loader's checks were enough for each step. */
#include "base/cpu.h"
#include "ops/linalg/signature.h"
#include "ops/quantize.h"
#include "rig/programs.h"

#include <rota/params.h>

#include <stdalign.h>

#define CPU "'cpu':{'arch':'" ROTA_ARCH "','features':[]}"

static alignas(ROTA_ALIGNMENT) char zeros[65536];

static rota_program *load(rota_bytes manifest, rota_load_purpose purpose) {
    rota_file file = {.version = 1, .manifest = manifest, .data = {zeros, sizeof zeros}};
    rota_program *program = NULL;
    if (succeeds(rota_program_from_file(&file, purpose, &program, &error)))
        check_program(program);
    return program;
}

/* Strides of 0 make weights of any size from a few bytes, and loading to run would pack them. */
static bool has_small_constants(const rota_program *program) {
    for (size_t i = 0; i < program->variants.count; i++)
        for (size_t j = 0; j < program->variants.items[i]->operand_count; j++)
            if (program->variants.items[i]->operands[j].buffer->kind == ROTA_CONSTANT &&
                rota_type_count(program->variants.items[i]->operands[j].view.type) > sizeof zeros)
                return false;
    return true;
}

/* Reads each parameter, and stores it again if it is quantized. */
static void check_params(const rota_program *program) {
    for (size_t i = 0; i < program->params.count; i++) {
        const rota_buffer *param = &program->params.items[i];
        rota_named_tensor value = {param->port.name, {param->port.type, exact_memory(param->size)}};
        if (succeeds(rota_program_get_params(program, &value, 1, &error)) && param->quantization) {
            char *stored = exact_memory(param->quantization->size);
            memset(stored, 0, param->quantization->size);
            ensure(succeeds(rota_quantize(param->quantization, value.tensor.data, stored, &error)));
            free(stored);
        }
        free(value.tensor.data);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    rota_bytes manifest = {(const char *)data, size};
    rota_program *program = load(manifest, ROTA_TO_INSPECT);
    if (!program)
        return 0;
    accepted_count++;
    bool may_run =
        !program->code.image.data && !program->code.object.data && has_small_constants(program);
    rota_program_release(program);
    if (may_run && (program = load(manifest, ROTA_TO_RUN))) {
        run_entries(program);
        call_entries(program);
        check_params(program);
        rota_program_release(program);
    }
    return 0;
}

static void add_manifest_of(rota_bytes contents) {
    rota_file file;
    ensure(succeeds(rota_file_copy(contents, &file, &error)));
    /* Zeros are no tape. The target of whole files has those programs. */
    bool has_tape = memmem(file.manifest.data, file.manifest.size, "\"tape\"", strlen("\"tape\""));
    if (file.data.size <= sizeof zeros && !has_tape)
        add_seed(file.manifest);
    rota_file_close(&file);
}

/* Operands have types of their own over large buffers, so a size can change by itself. */
static void add_step(const char *step) {
    add_quoted_seed("{" CPU ",'constants':[{'name':'w','type':'u8[16384]','value':{'offset':0,"
                    "'size':16384}}],'entries':[{'inputs':[{'name':'x','type':'u8[16384]'}],"
                    "'scratch':[{'name':'y','type':'u8[16384]'},{'name':'z','type':'u8[16384]'}],"
                    "'steps':[%s]}]}",
                    step);
}

/* Here each operand fills its buffer, so a step that goes past it leaves its allocation. */
static void add_tight_step(const char *x, const char *y, const char *z, const char *step) {
    add_quoted_seed("{" CPU ",'entries':[{'inputs':[{'name':'x','type':'%s'}],'scratch':[{'name':"
                    "'y','type':'%s'},{'name':'z','type':'%s'}],'steps':[%s]}]}",
                    x, y, z, step);
}

#define VIEW(buffer, type) "{'buffer':'" buffer "','offset':0,'type':'" type "'}"
#define STRIDED(buffer, type, strides)                                                             \
    "{'buffer':'" buffer "','type':'" type "','strides':[" strides "]}"
#define WINDOW "{'stride':1,'padding':1,'input_dilation':1,'kernel_dilation':1,'reversed':false}"
#define PRODUCT(b, type)                                                                           \
    "{'op':'matmul','relu':false,'a':" STRIDED("x", type "[2,5,7]", "35,7,1") ",'b':" STRIDED(     \
        b, type "[7,9]", "9,1") ",'add':" VIEW("w", type "[9]") ",'out':" STRIDED("y",             \
                                                                                  type "[2,5,9]",  \
                                                                                  "45,9,1") "}"

/* clang-format off */
#define ATTENTION(rows, masking) \
    "{'op':'attention','masking':'" masking "','query':" VIEW("x", "f32[2," rows ",8]") ",'key':" STRIDED("x", "f16[2,40,8]", "8,16,1") \
    ",'value':" STRIDED("w", "f32[2,40,5]", "200,1,40") ",'out':" VIEW("y", "f32[2," rows ",5]") ",'bias':" STRIDED("x", "f32[2," rows ",40]", "0,40,0,1") \
    ",'mask':" VIEW("x", "bool[2," rows ",40]") ",'starts':" VIEW("w", "i32[2," rows "]") ",'ends':" VIEW("x", "i32[2," rows "]") \
    ",'lengths':" VIEW("x", "i32[2]") ",'fill':" VIEW("x", "f32[]") ",'cap':" VIEW("x", "f32[]") "}"
#define WEIGHTS(buffer, more) \
    "'format':'int4','b':" STRIDED(buffer, "u8[32,37]", "1,32") ",'scales':" STRIDED(buffer, "bf16[2,37]", "37,1") more

/* Each row writes a line of the cache `c`, and reads some of it. */
#define CACHED(more) \
    "'scratch':[{'name':'at','type':'i32[rows,1,2]'},{'name':'line','type':'f64[rows,1,1,8]'},{'name':'o','type':'f32[rows,1,1,8]'}]," \
    "'steps':[{'op':'update','target':'c','starts':'at','values':'line'},{'op':'attention','query':" VIEW("line", "f32[rows,1,1,8]") \
    ",'key':" STRIDED("c", "f32[rows,40,8]", "16384,8,1") ",'value':" STRIDED("c", "f32[rows,40,8]", "16384,16,1") ",'out':'o'}" more "]"

static const char *const steps[] = {
    ATTENTION("1,3", "replace_before_bias"), ATTENTION("9,2", "add"),
    "{'op':'matmul','round_a':true,'a':" VIEW("x", "f32[19,64]") "," WEIGHTS("w", "") ",'out':" VIEW("y", "f32[19,37]") "},"
        "{'op':'lookup','indices':" VIEW("x", "i32[3]") "," WEIGHTS("w", "") ",'out':" VIEW("z", "f32[3,64]") "}",
    "{'op':'matmul','round_b':'f16','a':" VIEW("x", "bf16[2,3,64]") "," WEIGHTS("x", ",'zeros':" STRIDED("w", "f32[2,37]", "0,1")) ",'out':" VIEW("y", "f32[2,3,37]") "}",
    "{'op':'copy','from':" STRIDED("x", "f32[3,5,7]", "1,3,15") ",'to':" STRIDED("y", "f32[3,5,7]", "35,7,1") "}",
    "{'op':'copy','from':" VIEW("y", "u16[9]") ",'to':{'buffer':'y','offset':4,'type':'u16[9]'}}",
    PRODUCT("w", "f32"), PRODUCT("x", "f64"), PRODUCT("w", "i32"),
    "{'op':'matmul','a':" VIEW("x", "c64[5,7]") ",'b':" VIEW("w", "c64[7,3]") ",'out':" VIEW("y", "c64[5,3]") "}",
    "{'op':'convolution','input':" VIEW("x", "f32[1,2,6,7,4]") ",'kernel':" VIEW("w", "f32[1,3,3,4,5]")
        ",'add':" VIEW("w", "f32[5]") ",'relu':true,'out':" VIEW("y", "f32[1,2,6,7,5]") ",'windows':[" WINDOW "," WINDOW "]}",
    "{'op':'convolution','input':" STRIDED("x", "f32[16,2,9,1]", "1,144,16,1") ",'kernel':" VIEW("w", "f32[16,3,1,1]")
        ",'out':" STRIDED("y", "f32[16,2,9,1]", "1,144,16,1") ",'windows':[" WINDOW "]}",
    "{'op':'convolution','input':" VIEW("x", "f32[1,1,6,5,17]") ",'kernel':" VIEW("w", "f32[1,3,3,17,5]")
        ",'scale':" VIEW("w", "f32[1,5]") ",'ceiling':6,'winograd':true,'out':" VIEW("y", "f32[1,1,6,6,5]") ",'windows':[{'padding':1},{'padding':1}]}",
    "{'op':'pooling','kind':'max','shape':[2,3],'input':" STRIDED("x", "f32[2,6,7,4]", "168,28,4,1")
        ",'out':" VIEW("y", "f32[2,5,7,4]") ",'windows':[" WINDOW "," WINDOW "]}",
    "{'op':'fft','from':" VIEW("y", "c128[3,12]") ",'to':" VIEW("y", "c128[3,12]") ",'axes':[0,1],'inverse':true}",
    "{'op':'sort','operands':[" STRIDED("y", "f32[5,9]", "9,1") "," VIEW("z", "i16[5,9]") "],'axis':0,'order':'total'}",
    "{'op':'counter','out':" VIEW("y", "u64[2]") ",'start':1,'increment':2}",
    "{'op':'while','count':3,'body':[{'op':'conditional','condition':" VIEW("x", "i32[]") ",'branches':[[],[]]}]}",
    "{'op':'while','test':[],'condition':" VIEW("y", "bool[]") ",'body':[{'op':'fail','message':'no'}]}",
};

static const char *const tight_steps[][4] = {
    {"f32[5,7]", "f32[7,9]", "f32[5,9]", "{'op':'matmul','a':'x','b':'y','out':'z','relu':true}"},
    {"f32[9,7]", "f32[7,3]", "f32[9,3]", "{'op':'matmul','a':'x','b':'y','out':'z','gelu':true}"},
    {"c64[2,5,7]", "c64[2,7,9]", "c64[2,5,9]", "{'op':'matmul','a':'x','b':'y','out':'z'}"},
    {"u8[2,5,70]", "i8[2,70,33]", "i32[2,5,33]", "{'op':'matmul','a':'x','b':'y','out':'z'}"},
    {"f32[3,38]", "bf16[38,9]", "f32[3,9]", "{'op':'matmul','a':'x','b':'y','out':'z','round_a':true}"},
    {"f32[1,38]", "f16[9,38]", "f32[1,9]", "{'op':'matmul','a':'x','b':" STRIDED("y", "f16[38,9]", "1,38") ",'out':'z'}"},
    {"i32[3]", "f16[7,9]", "f32[3,7]", "{'op':'lookup','indices':'x','b':'y','out':'z'}"},
    {"f32[2,1,3,8]", "bf16[2,600,8]", "f32[2,1,3,8]", "{'op':'attention','query':'x','key':'y','value':'y','out':'z'}"},
    {"f32[25,2,7]", "f32[131,7]", "f32[25,2,7]", "{'op':'attention','query':'x','key':'y','value':'y','out':'z'}"},
    {"f32[2,4,9,6]", "f32[2,3,6,5]", "f32[2,4,8,5]",
     "{'op':'convolution','input':'x','kernel':'y','out':'z','windows':[" WINDOW "]}"},
    {"f64[2,1,4,5,6,1]", "f64[2,3,3,3,1,1]", "f64[2,1,4,5,6,1]",
     "{'op':'convolution','input':'x','kernel':'y','out':'z','windows':[" WINDOW "," WINDOW "," WINDOW "]}"},
    {"f32[3,5,14]", "c64[3,5,8]", "f32[3,5,14]",
     "{'op':'fft','from':'x','to':'y','axes':[1,2]},{'op':'fft','from':'y','to':'z','axes':[2],'inverse':true}"},
    {"c64[3,5,37]", "c64[3,5,37]", "u8[]", "{'op':'fft','from':'x','to':'y','axes':[0,1,2]}"},
    {"u8[]", "f16[3,40]", "u64[3,40]",
     "{'op':'sort','operands':['y','z'],'axis':1,'order':'numeric','descending':true}"},
    {"f32[2,3,4,6]", "f32[2,5,7]", "i32[2,3,2]",
     "{'op':'zeros','out':'z'},{'op':'update','target':'y','starts':'z','values':'x'}"},
    {"f32[3,40]", "f32[3,5]", "i32[3,5]", "{'op':'top_k','input':'x','values':'y','indices':'z'}"},
};

static const char *const kinds[] = {
    "'batch':[1,4],'invariant':true,'entries':[{'inputs':[{'name':'x','type':'f32[3]'}],"
    "'outputs':[{'name':'y','type':'f32[3]'}],'scratch':[{'name':'s','type':'f32[rows,3]'}],"
    "'plans':{'p':[{'op':'copy','from':'s','to':'y'}]},"
    "'steps':[{'op':'copy','from':'x','to':'s'},{'op':'call','plan':'p'}]},"
    "{'rows':4,'inputs':[{'name':'x','type':'f32[3]'}],'outputs':[{'name':'y','type':'f32[3]'}],"
    "'steps':[{'op':'copy','from':'x','to':'y'}]}]",

    "'batch':[2,5],'max_steps':9,'member':[{'name':'m','type':'bool[]'}],'entries':["
    "{'name':'begin','inputs':[{'name':'x','type':'bool[]'}],'steps':[{'op':'copy','from':'x','to':'m'}]},"
    "{'name':'step','outputs':[{'name':'done','type':'bool[]'}],'steps':[{'op':'copy','from':'m','to':'done'}]}]",

    "'parts':4,'place':'split','in_place':true,'counters':['c','d'],'backends':['opencl:1','process'],"
    "'state':[{'name':'s','type':'i32[3,5]'}],'entries':["
    "{'name':'advance','inputs':[{'name':'x','type':'i32[3,5]'}],'steps':[{'op':'copy','from':'x','to':'s'}]},"
    "{'name':'part','inputs':[{'name':'i','type':'i32[]'}],"
    "'outputs':[{'name':'y','type':'i32[3,5]'},{'name':'n','type':'u64[]'}],"
    "'steps':[{'op':'copy','from':'s','to':'y'},{'op':'copy','from':'frame_number','to':'n'}]}]",

    "'sessions':true,'state':[{'name':'s','type':'u8[3]'}],'entries':["
    "{'name':'a','batch':[1,3],'sizes':{'n':[2,5],'m':3},'inputs':[{'name':'x','type':'u8[n,2*m + 1]'}],"
    "'outputs':[{'name':'y','type':'u8[floordiv(n + 1, 2),max(m - 1, 0)]'}],"
    "'steps':[{'op':'copy','from':" VIEW("x", "u8[rows,floordiv(n + 1, 2),2]") ",'to':'y'},"
    "{'op':'copy','from':" VIEW("@sizes", "u8[rows,3]") ",'to':'s'}]},"
    "{'name':'b','batch':[2,4],'max_steps':3,'member':[{'name':'k','type':'u8[3]'}]},"
    "{'name':'b.begin','sizes':{'n':4},'inputs':[{'name':'x','type':'u8[n]'}],'steps':[{'op':'copy','from':'s','to':'k'}]},"
    "{'name':'b.step','sizes':{'n':4},'outputs':[{'name':'y','type':'u8[n - 1]'},{'name':'done','type':'bool[]'}],"
    "'steps':[{'op':'copy','from':'k','to':'y'},{'op':'copy','from':" VIEW("s", "bool[rows]") ",'to':'done'}]}]",

    "'sessions':true,'state':[{'name':'c','type':'f64[1024,8]'}],'entries':[{'batch':[2]," CACHED("") "}]",

    "'batch':[1,2],'max_steps':2,'member':[{'name':'c','type':'f64[1024,8]'}],'entries':["
    "{'name':'begin','steps':[{'op':'zeros','out':'c'}]},{'name':'step','outputs':[{'name':'done','type':'bool[]'}],"
    CACHED(",{'op':'zeros','out':'done'}") "}]",

    "'params':[{'name':'p','type':'f32[64,5]','value':{'offset':0,'size':212},"
    "'quantized':{'format':'int4','axis':0,'block':32,'values':'v','scales':'s'}},"
    "{'name':'q','type':'bf16[3,2,20]','value':{'offset':256,'size':140},"
    "'quantized':{'format':'int8','axis':2,'block':20,'values':'qv','scales':'qs'}},"
    "{'name':'r','type':'f32[5,3]','value':{'offset':448,'size':30},'quantized':{'format':'bf16','values':'rv'}}],"
    "'entries':[{'inputs':[{'name':'x','type':'f32[2,64]'}],'outputs':[{'name':'z','type':'f32[2,3]'}],"
    "'scratch':[{'name':'y','type':'f32[2,5]'}],'steps':[{'op':'matmul','a':'x','b':'v','format':'int4','scales':'s','round_a':true,'out':'y'},"
    "{'op':'matmul','a':'y','b':'rv','out':'z'}]}]",

    "'code':{'text':{'offset':0,'size':64},'data':{'offset':64,'size':64},'imports':['sinf'],"
    "'relocations':{'offset':128,'size':48},'kernels':{'less':{'offset':0,'size':9,'calls':'malloc'}}},"
    "'entries':[{'scratch':[{'name':'y','type':'f32[9]'}],"
    "'steps':[{'op':'sort','operands':['y'],'axis':0,'comparator':'less','returns':true}]}]",

    "'sources':{'names':['f.py','','a/b','log','lib.py'],'rows':[0,7,2,3,4,9,0,8,1,3,1,0]},"
    "'code':{'text':{'offset':0,'size':64},'data':{'offset':0,'size':0},'imports':[],"
    "'relocations':{'offset':0,'size':0},'kernels':{'k':{'offset':0,'size':9}}},"
    "'entries':[{'scratch':[{'name':'y','type':'f32[9]'}],'steps':[{'op':'zeros','out':'y','source':1},"
    "{'op':'kernel','kernel':'k','outputs':['y'],'source':[1,0],'shares':[3,1],'nan_constant':true,"
    "'tape':{'code':{'offset':0,'size':0},'functions':['log','pow'],'locals':8}}]}]",

    "'sources':{'names':['f.py','','dot'],'rows':[0,7,1,2,1,0,0,8,2,2,0,1]},"
    "'entries':[{'inputs':[{'name':'x','type':'f32[3,3]'}],'outputs':[{'name':'y','type':'f32[3,3]'}],"
    "'steps':[{'op':'matmul','a':'x','b':'x','out':'y','source':[0,1]}]}]",
};
/* clang-format on */

/* The matrices are square, and have a batch axis. */
static void add_routine(const rota_signature *routine, int order, bool is_complex) {
    const char *types[] = {[ROTA_AS_MATRIX] = is_complex ? "c128" : "f32",
                           [ROTA_AS_REAL] = is_complex ? "f64" : "f32",
                           [ROTA_AS_COMPLEX] = is_complex ? "c128" : "c64",
                           [ROTA_AS_INTEGER] = "i32"};
    char buffers[1024] = "";
    char keys[1024] = "";
    FILE *declared = fmemopen(buffers, sizeof buffers, "w");
    FILE *step = fmemopen(keys, sizeof keys, "w");
    for (size_t i = 0; i < ROTA_OPTIONS; i++)
        if (routine->options >> i & 1)
            fprintf(step, ",'%s':false", rota_option_keys[i]);
    for (const rota_parameter *each = routine->parameters; each->key; each++) {
        if (is_complex && each->role == ROTA_ROLE_IMAGINARY)
            continue;
        fprintf(declared, "%s{'name':'%s','type':'%s[1", each > routine->parameters ? "," : "",
                each->key, types[each->element]);
        for (const char *letter = each->shape; *letter; letter++)
            fprintf(declared, ",%d", order - (*letter == 'e'));
        fputs("]'}", declared);
        fprintf(step, ",'%s':{'buffer':'%s'", each->key, each->key);
        if (strlen(each->shape) == 2)
            fprintf(step, ",'strides':[%d,1,%d]", order * order, order);
        fputs("}", step);
    }
    fclose(declared);
    fclose(step);
    add_quoted_seed("{" CPU
                    ",'entries':[{'scratch':[%s],'steps':[{'op':'lapack','routine':'%s'%s}]}]}",
                    buffers, routine->name, keys);
}

void make_seeds(void) {
    ensure(for_each_file(TESTS "/fixtures/*/*.rota", add_manifest_of) > 0);
    for (size_t i = 0; i < ROTA_COUNT(steps); i++)
        add_step(steps[i]);
    for (size_t i = 0; i < ROTA_COUNT(tight_steps); i++)
        add_tight_step(tight_steps[i][0], tight_steps[i][1], tight_steps[i][2], tight_steps[i][3]);
    for (size_t i = 0; i < ROTA_COUNT(kinds); i++)
        add_quoted_seed("{" CPU ",%s}", kinds[i]);
    for (size_t i = 0; i < ROTA_ROUTINES; i++)
        add_routine(&rota_signatures[i], 5, i % 4 == 3);
}
