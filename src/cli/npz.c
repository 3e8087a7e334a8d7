#include "cli/npz.h"

#include "base/checked.h"
#include "base/dynamic.h"
#include "base/error.h"
#include "formats/contents.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <zip.h>

/* libzip is opened when it is needed: it brings OpenSSL, which would add half to every start. */
// clang-format off
#define ZIP_FUNCTIONS(X) \
    X(source_buffer_create) X(source_free) X(open_from_source) X(discard) X(get_num_entries) \
    X(stat_index) X(fopen_index) X(fread) X(fclose)
// clang-format on

typedef struct archive {
#define DECLARE(name) __typeof__(zip_##name) *(name);
    ZIP_FUNCTIONS(DECLARE)
    zip_t *zip;
} archive;

static rota_status open_library(archive *self, rota_error *error) {
    void *library;
    ROTA_TRY_IN(rota_dynamic_open(ROTA_LIBZIP_NAME, RTLD_NODELETE, &library, error), error,
                "reading .npz needs libzip");
    bool has_all = true;
#define FIND(name)                                                                                 \
    has_all &= (self->name = (__typeof__(self->name))dlsym(library, "zip_" #name)) != NULL;
    ZIP_FUNCTIONS(FIND)
    dlclose(library);
    return has_all ? ROTA_OK
                   : rota_fail(error, ROTA_UNSUPPORTED, "reading .npz needs libzip 1.0 or later");
}

/* Unpacks the first `size` bytes. If that is all of them, the checksum is compared too. */
static rota_status unpack(const archive *self, const zip_stat_t *member, char *data, size_t size,
                          rota_error *error) {
    zip_file_t *file = self->fopen_index(self->zip, member->index, 0);
    bool is_whole = file != NULL;
    for (size_t done = 0; is_whole && done < size;) {
        zip_int64_t count = self->fread(file, data + done, rota_min(size - done, 1 << 30));
        is_whole = count > 0;
        done += (size_t)count;
    }
    if (is_whole && size == member->size)
        is_whole = self->fread(file, &(char){0}, 1) == 0;
    if (file)
        self->fclose(file);
    if (!is_whole)
        return rota_fail(error, ROTA_INVALID, "damaged: \"%s\" cannot be unpacked", member->name);
    return ROTA_OK;
}

static rota_status read_member(const archive *self, const zip_stat_t *member,
                               const npz_visitor *visitor, rota_error *error) {
    const char *dot = strrchr(member->name, '.');
    if (!dot || strcmp(dot, ".npy") != 0)
        return rota_fail(error, ROTA_INVALID,
                         "expected " INPUT_FORMATS
                         ", but \"%s\" in this archive is not a .npy file",
                         member->name);
    if (member->comp_method != ZIP_CM_STORE && member->comp_method != ZIP_CM_DEFLATE &&
        member->comp_method != ZIP_CM_BZIP2)
        return rota_fail(error, ROTA_INVALID,
                         "\"%s\" is not compressed as NumPy does it: save it with np.savez or "
                         "np.savez_compressed",
                         member->name);
    size_t size = member->size;
    char start[4096];
    size_t seen = rota_min(size, sizeof start);
    ROTA_TRY(unpack(self, member, start, seen, error));
    if (!visitor->is_worth_unpacking(visitor->context, (rota_bytes){start, seen}, size))
        return rota_fail(error, ROTA_LIMIT, "\"%s\" has %zu bytes, far more than any input",
                         member->name, size);
    char *name = strndup(member->name, (size_t)(dot - member->name));
    char *data = malloc(size + 1);
    rota_status status =
        name && data ? unpack(self, member, data, size, error) : rota_fail_memory(error);
    if (status == ROTA_OK)
        status = visitor->visit(visitor->context, name, (rota_bytes){data, size}, error);
    free(data);
    free(name);
    return status;
}

static rota_status fail_index(rota_error *error) {
    return rota_fail(error, ROTA_INVALID, "truncated or damaged: the .npz archive has no index");
}

static rota_status read_archive(archive *self, rota_bytes file, const npz_visitor *visitor,
                                rota_error *error) {
    zip_source_t *source = self->source_buffer_create(file.data, file.size, 0, NULL);
    if (!source || !(self->zip = self->open_from_source(source, ZIP_RDONLY, NULL))) {
        self->source_free(source);
        return fail_index(error);
    }
    rota_status status = ROTA_OK;
    zip_int64_t count = self->get_num_entries(self->zip, 0);
    for (zip_int64_t index = 0; status == ROTA_OK && index < count; index++) {
        zip_stat_t member;
        status = self->stat_index(self->zip, (zip_uint64_t)index, ZIP_FL_ENC_RAW, &member) == 0
                     ? read_member(self, &member, visitor, error)
                     : fail_index(error);
    }
    self->discard(self->zip);
    return status;
}

bool is_zip(rota_bytes file) {
    return starts_with(file, "PK\3\4") || starts_with(file, "PK\5\6");
}

/* Only errno always tells whether it was memory that libzip lacked. */
rota_status read_npz(rota_bytes file, const npz_visitor *visitor, rota_error *error) {
    archive self;
    ROTA_TRY(open_library(&self, error));
    errno = 0;
    rota_status status = read_archive(&self, file, visitor, error);
    return status == ROTA_INVALID && errno == ENOMEM ? rota_fail_memory(error) : status;
}
