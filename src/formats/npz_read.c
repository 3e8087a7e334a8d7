#include "base/checked.h"
#include "formats/contents.h"
#include "formats/libzip.h"
#include "formats/npy.h"
#include "formats/npz.h"

#include <errno.h>
#include <stdlib.h>

enum {
    START_BYTES = 16384 /* holds the longest header that NumPy reads */
};

typedef struct archive {
    libzip calls;
    zip_t *zip;
    const char *expected;
    array_function *visit;
    void *context;
} archive;

typedef struct member {
    const libzip *calls;
    zip_stat_t facts;
    zip_file_t *file;
    size_t unread;
    rota_bytes first_elements; /* which were read with the header */
} member;

/* After the last byte, the checksum is compared too. */
static rota_status read_next(member *self, char *to, size_t size, rota_error *error) {
    bool is_whole = self->file != NULL;
    for (size_t done = 0; is_whole && done < size;) {
        zip_int64_t count =
            self->calls->fread(self->file, to + done, rota_min(size - done, 1 << 30));
        is_whole = count > 0;
        done += (size_t)count;
    }
    self->unread -= size;
    if (is_whole && self->unread == 0)
        is_whole = self->calls->fread(self->file, &(char){0}, 1) == 0;
    if (!is_whole)
        return rota_fail(error, ROTA_INVALID, "damaged: \"%s\" cannot be unpacked",
                         self->facts.name);
    return ROTA_OK;
}

static rota_status unpack(void *source, char *to, rota_error *error) {
    member *self = source;
    size_t size = self->first_elements.size;
    if (size > 0)
        memcpy(to, self->first_elements.data, size);
    return self->unread > 0 ? read_next(self, to + size, self->unread, error) : ROTA_OK;
}

static rota_status visit_member(const archive *self, member *each, const char *name,
                                rota_error *error) {
    char start[START_BYTES];
    size_t size = rota_min(each->unread, sizeof start);
    ROTA_TRY(read_next(each, start, size, error));
    stored_array array;
    ROTA_TRY_IN(parse_npy((rota_bytes){start, size}, each->facts.size, &array, error), error, "%s",
                each->facts.name);
    each->first_elements = (rota_bytes){array.data, (size_t)(start + size - array.data)};
    array.data = NULL;
    array.unpack = unpack;
    array.source = each;
    return self->visit(self->context, name, &array, error);
}

static rota_status check_member(const archive *self, const zip_stat_t *facts, rota_error *error) {
    const char *dot = strrchr(facts->name, '.');
    if (!dot || strcmp(dot, ".npy") != 0)
        return rota_fail(error, ROTA_INVALID,
                         "expected %s, but \"%s\" in this archive is not a .npy file%s",
                         self->expected, facts->name,
                         dot && strcmp(dot, ".pkl") == 0
                             ? ": save a PyTorch checkpoint with safetensors.torch.save_file"
                             : "");
    if (facts->comp_method != ZIP_CM_STORE && facts->comp_method != ZIP_CM_DEFLATE &&
        facts->comp_method != ZIP_CM_BZIP2)
        return rota_fail(error, ROTA_INVALID,
                         "\"%s\" is not compressed as NumPy does it: save it with np.savez or "
                         "np.savez_compressed",
                         facts->name);
    if (facts->size > MAX_INPUT_BYTES)
        return rota_fail(error, ROTA_LIMIT, "\"%s\" is past the limit of 16 GiB for an array",
                         facts->name);
    return ROTA_OK;
}

static rota_status fail_index(rota_error *error) {
    return rota_fail(error, ROTA_INVALID, "truncated or damaged: the .npz archive has no index");
}

static rota_status read_member(const archive *self, zip_uint64_t index, rota_error *error) {
    member each = {&self->calls};
    if (self->calls.stat_index(self->zip, index, ZIP_FL_ENC_RAW, &each.facts) != 0)
        return fail_index(error);
    size_t length = strlen(each.facts.name);
    if (length > 0 && each.facts.name[length - 1] == '/') /* `zip -r` lists directories */
        return ROTA_OK;
    ROTA_TRY(check_member(self, &each.facts, error));
    char *name = strndup(each.facts.name, length - strlen(".npy"));
    each.file = self->calls.fopen_index(self->zip, index, 0);
    each.unread = each.facts.size;
    rota_status status = name ? visit_member(self, &each, name, error) : rota_fail_memory(error);
    if (each.file)
        self->calls.fclose(each.file);
    free(name);
    return status;
}

static rota_status read_archive(archive *self, rota_bytes file, rota_error *error) {
    zip_source_t *source = self->calls.source_buffer_create(file.data, file.size, 0, NULL);
    if (!source || !(self->zip = self->calls.open_from_source(source, ZIP_RDONLY, NULL))) {
        self->calls.source_free(source);
        return fail_index(error);
    }
    rota_status status = ROTA_OK;
    zip_int64_t count = self->calls.get_num_entries(self->zip, 0);
    for (zip_int64_t index = 0; status == ROTA_OK && index < count; index++)
        status = read_member(self, (zip_uint64_t)index, error);
    self->calls.discard(self->zip);
    return status;
}

bool is_zip(rota_bytes file) {
    return starts_with(file, "PK\3\4") || starts_with(file, "PK\5\6");
}

/* Only errno always tells whether it was memory that libzip lacked. */
rota_status read_npz(rota_bytes file, const char *expected, array_function *visit, void *context,
                     rota_error *error) {
    archive self = {.expected = expected, .visit = visit, .context = context};
    ROTA_TRY(open_libzip(&self.calls, error));
    errno = 0;
    rota_status status = read_archive(&self, file, error);
    return status == ROTA_INVALID && errno == ENOMEM ? rota_fail_memory(error) : status;
}
