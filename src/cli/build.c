/* rota build: program.json and C sources become a program file.
 *
 * program.json is the manifest, less what is worked out here. Its entries pass through unchanged,
 * and are checked by loading the result. */
#include "base/checked.h"
#include "base/cpu.h"
#include "base/tensor.h"
#include "cli/command.h"
#include "cli/compiler.h"
#include "cli/portable.h"
#include "formats/contents.h"
#include "formats/json_tensor.h"
#include "formats/npy.h"
#include "formats/tensor_file.h"
#include "program/fields.h"
#include "program/program.h"

#include <dirent.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

typedef struct builder {
    compile_request request;
    rota_bytes text;      /* of program.json */
    json_outline outline; /* of the same, for the tensors in it */
    json_t *description, *manifest, *features;
    rota_bytes *pieces; /* of the data section, each from malloc */
    size_t piece_count, data_size;
    rota_error *error;
} builder;

/* Takes over the bytes, and returns their span in the data section. */
static json_t *add_piece(builder *self, rota_bytes piece) {
    json_t *span =
        json_pack("{sIsI}", "offset", (json_int_t)self->data_size, "size", (json_int_t)piece.size);
    self->pieces[self->piece_count++] = piece;
    self->data_size += rota_round_up(piece.size, ROTA_ALIGNMENT);
    return span;
}

/* The caller frees `contents->data`. */
static rota_status read_beside(const builder *self, const char *name, rota_bytes *contents) {
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", *name == '/' ? "" : self->request.directory, name);
    return read_contents(path, contents, self->error);
}

static rota_status read_value_file(const builder *self, const char *name, rota_tensor tensor) {
    rota_bytes contents;
    ROTA_TRY(read_beside(self, name, &contents));
    stored_array array;
    rota_status status = tensor_format_of_bytes(contents) == NO_TENSOR_FORMAT
                             ? parse_npy(contents, contents.size, &array, self->error)
                             : rota_fail(self->error, ROTA_INVALID,
                                         "not a .npy file: `rota params` sets parameters from "
                                         ".safetensors and .npz, after the build");
    if (status == ROTA_OK)
        status = load_array(&array, tensor, self->error);
    free((void *)contents.data);
    return status;
}

/* Replaces a buffer's "value" or "file" by a span. With neither, it gets one of zeros if
 * `needs_span`. */
static rota_status embed_value(builder *self, json_t *item, const json_node *node,
                               bool needs_span) {
    const char *type = NULL;
    const char *file = NULL;
    const json_node *value = node_get(node, "value");
    ROTA_TRY(rota_read_fields(item, self->error, ROTA_NEEDS(TEXT, "name", NULL),
                              ROTA_NEEDS(TEXT, "type", &type), ROTA_MAY_HAVE(ANY, "value", NULL),
                              ROTA_MAY_HAVE(TEXT, "file", &file), ROTA_MAY_HAVE(TEXT, "id", NULL)));
    if (value && file)
        return rota_fail(self->error, ROTA_INVALID, "give a \"value\" or a \"file\", not both");
    if (!value && !file && !needs_span)
        return ROTA_OK;
    rota_tensor tensor;
    int64_t dims[ROTA_MAX_RANK];
    ROTA_TRY(rota_type_parse(type, &tensor.type, dims, self->error));
    tensor.data = calloc(rota_type_size(tensor.type) + 1, 1);
    if (!tensor.data)
        return rota_fail_memory(self->error);
    json_t *span = add_piece(self, (rota_bytes){tensor.data, rota_type_size(tensor.type)});
    rota_status status = file    ? read_value_file(self, file, tensor)
                         : value ? read_json_tensor(value, tensor, self->error)
                                 : ROTA_OK;
    if (status != ROTA_OK && file)
        rota_error_prefix(self->error, "%s", file);
    json_object_del(item, "file");
    json_object_set_new(item, "value", span);
    return status;
}

static rota_status embed_values(builder *self, const char *key, const char *kind, bool needs_span) {
    json_t *list = json_object_get(self->description, key);
    const json_node *nodes = node_get(self->outline.root, key);
    const json_node *node = nodes ? nodes->first : NULL;
    for (size_t i = 0; i < json_array_size(list); i++, node = node ? node->next : NULL) {
        json_t *item = json_array_get(list, i);
        const char *name = json_string_value(json_object_get(item, "name"));
        ROTA_TRY_IN(embed_value(self, item, node, needs_span), self->error, "%s \"%s\"", kind,
                    name ? name : "?");
    }
    return ROTA_OK;
}

static int is_c_source(const struct dirent *entry) {
    const char *dot = strrchr(entry->d_name, '.');
    return entry->d_name[0] != '.' && dot && strcmp(dot, ".c") == 0;
}

static rota_status find_sources(builder *self) {
    self->request.sources = json_array();
    json_object_set_new(self->description, "sources", self->request.sources);
    struct dirent **found = NULL;
    int count = scandir(self->request.directory, &found, is_c_source, alphasort);
    if (count < 0)
        return rota_fail_errno(self->error, "cannot list the sources");
    for (int i = 0; i < count; i++) {
        json_array_append_new(self->request.sources, json_string_nocheck(found[i]->d_name));
        free(found[i]);
    }
    free(found);
    return ROTA_OK;
}

static rota_status check_strings(const builder *self, json_t *list, const char *key) {
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!json_is_string(json_array_get(list, i)))
            return rota_fail(self->error, ROTA_INVALID, "\"%s\" must be a list of strings", key);
    return ROTA_OK;
}

static void copy_keys(json_t *from, json_t *to, const char *const *keys) {
    for (; *keys; keys++)
        if (json_object_get(from, *keys))
            json_object_set(to, *keys, json_object_get(from, *keys));
}

/* A program with one entry may have that entry's keys at the top. */
static rota_status gather_entries(builder *self) {
    json_t *only = json_object();
    copy_keys(self->description, only,
              (const char *[]){"inputs", "outputs", "scratch", "steps", "plans", "sizes",
                               "read_only", NULL});
    bool has_own = json_object_size(only) > 0;
    json_object_set_new(self->manifest, "entries", json_pack("[o]", only));
    copy_keys(self->description, self->manifest,
              (const char *[]){"constants", "params", "prepare", "state", "sessions", "in_place",
                               "batch", "invariant", "member", "max_steps", "parts", "place",
                               "counters", "backends", "entries", NULL});
    if (has_own && json_object_get(self->description, "entries"))
        return rota_fail(
            self->error, ROTA_INVALID,
            "with \"entries\", the sizes, inputs, outputs and steps go inside each entry");
    return ROTA_OK;
}

static rota_status describe(builder *self) {
    ROTA_TRY(read_beside(self, "program.json", &self->text));
    ROTA_TRY(parse_json(self->text, &self->description, self->error));
    ROTA_TRY(outline_read(&self->outline, self->text, self->error));

    compile_request *request = &self->request;
    json_t *constants = NULL;
    json_t *params = NULL;
    json_t *state = NULL;
    ROTA_TRY(rota_read_fields(
        self->description, self->error, ROTA_MAY_HAVE(LIST, "sources", &request->sources),
        ROTA_MAY_HAVE(TEXT, "cpu", &request->cpu), ROTA_MAY_HAVE(LIST, "cflags", &request->cflags),
        ROTA_MAY_HAVE(LIST, "ldflags", &request->ldflags),
        ROTA_MAY_HAVE(LIST, "constants", &constants), ROTA_MAY_HAVE(LIST, "state", &state),
        ROTA_MAY_HAVE(FLAG, "in_place", NULL), ROTA_MAY_HAVE(LIST, "inputs", NULL),
        ROTA_MAY_HAVE(LIST, "outputs", NULL), ROTA_MAY_HAVE(LIST, "scratch", NULL),
        ROTA_MAY_HAVE(LIST, "steps", NULL), ROTA_MAY_HAVE(OBJECT, "plans", NULL),
        ROTA_MAY_HAVE(LIST, "entries", NULL), ROTA_MAY_HAVE(LIST, "batch", NULL),
        ROTA_MAY_HAVE(FLAG, "invariant", NULL), ROTA_MAY_HAVE(LIST, "member", NULL),
        ROTA_MAY_HAVE(SIZE, "max_steps", NULL), ROTA_MAY_HAVE(SIZE, "parts", NULL),
        ROTA_MAY_HAVE(TEXT, "place", NULL), ROTA_MAY_HAVE(LIST, "counters", NULL),
        ROTA_MAY_HAVE(LIST, "backends", NULL), ROTA_MAY_HAVE(LIST, "params", &params),
        ROTA_MAY_HAVE(OBJECT, "prepare", NULL), ROTA_MAY_HAVE(FLAG, "sessions", NULL),
        ROTA_MAY_HAVE(OBJECT, "sizes", NULL), ROTA_MAY_HAVE(FLAG, "read_only", NULL)));
    ROTA_TRY(check_strings(self, request->sources, "sources"));
    ROTA_TRY(check_strings(self, request->cflags, "cflags"));
    ROTA_TRY(check_strings(self, request->ldflags, "ldflags"));
    if (!request->sources)
        ROTA_TRY(find_sources(self));

    self->features = json_array();
    self->manifest = json_pack("{ss s{ss so}}", "producer", "rota " ROTA_VERSION " build", "cpu",
                               "arch", ROTA_ARCH, "features", self->features);
    size_t values = json_array_size(constants) + json_array_size(params) + json_array_size(state);
    self->pieces = calloc(values + 2, sizeof *self->pieces);
    if (!self->manifest || !self->pieces)
        return rota_fail_memory(self->error);
    ROTA_TRY(embed_values(self, "constants", "constant", false));
    ROTA_TRY(embed_values(self, "params", "parameter", true));
    ROTA_TRY(embed_values(self, "state", "state", false));
    return gather_entries(self);
}

static rota_status check(rota_bytes contents, rota_error *error) {
    rota_file file;
    rota_program *program;
    ROTA_TRY(rota_file_copy(contents, &file, error));
    ROTA_TRY(rota_program_from_file(&file, ROTA_TO_CHECK, &program, error));
    rota_program_release(program);
    return ROTA_OK;
}

static rota_status finish(const builder *self, const char *output) {
    char *manifest = json_dumps(self->manifest, JSON_COMPACT);
    if (!manifest)
        return rota_fail_memory(self->error);
    rota_pages pages;
    size_t size;
    rota_status status = rota_file_assemble((rota_bytes){manifest, strlen(manifest)}, self->pieces,
                                            self->piece_count, &pages, &size, self->error);
    free(manifest);
    ROTA_TRY(status);
    status = check((rota_bytes){pages.data, size}, self->error);
    if (status == ROTA_OK)
        status = rota_file_replace(output, (rota_bytes){pages.data, size}, self->error);
    else
        rota_error_prefix(self->error, "%s/program.json", self->request.directory);
    rota_pages_unmap(&pages);
    return status;
}

static rota_status build_program(builder *self, const char *output) {
    ROTA_TRY_IN(describe(self), self->error, "%s/program.json", self->request.directory);
    if (json_array_size(self->request.sources) > 0) {
        rota_bytes library;
        ROTA_TRY(compile_kernels(&self->request, &library, self->features, self->error));
        json_t *code = json_pack("{so}", "library", add_piece(self, library));
        json_object_set_new(self->manifest, "code", code);
        rota_bytes source;
        ROTA_TRY(gather_portable_source(&self->request, &source, self->error));
        if (source.data)
            json_object_set_new(code, "source", add_piece(self, source));
    }
    return finish(self, output);
}

static exit_code build(const options *given) {
    rota_error error;
    builder self = {.request.directory = given->operands[0], .error = &error};
    rota_status status = build_program(&self, given->output);
    for (size_t i = 0; i < self.piece_count; i++)
        free((void *)self.pieces[i].data);
    free(self.pieces);
    free((void *)self.text.data);
    outline_free(&self.outline);
    json_decref(self.description);
    json_decref(self.manifest);
    return status == ROTA_OK ? EXIT_DONE : report(EXIT_FAILED, &error);
}

const command build_command = {
    .name = "build",
    .usage = "DIR -o PROGRAM",
    .summary = "Make a program from C kernels",
    .details = "DIR holds the sources and a program.json such as:\n\n"
               "  {\"inputs\":  [{\"name\": \"x\", \"type\": \"f32[1024]\"}],\n"
               "   \"outputs\": [{\"name\": \"y\", \"type\": \"f32[1024]\"}],\n"
               "   \"steps\":   [{\"op\": \"kernel\", \"kernel\": \"twice\", \"grid\": [4],\n"
               "                \"inputs\": [\"x\"], \"outputs\": [\"y\"]}]}\n\n"
               "A kernel is `const char *twice(const rota_kernel_frame *frame)`, from\n"
               "<rota/kernel.h>. The compiler is $CC, or cc.\n",
    .option_letters = "o",
    .run = build,
};
