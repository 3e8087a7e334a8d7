#include "formats/libzip.h"
#include "formats/npy.h"
#include "formats/npz.h"

#include <errno.h>

/* A fixed time, so that the same tensors give the same file. A zip has none before 1980. */
#define EARLY_1980 315705600

typedef struct archive {
    libzip calls;
    zip_source_t *file;
    zip_t *zip;
    buffer text;
    rota_arena headers; /* libzip reads them when the archive is closed */
} archive;

static rota_status fail_archive(const archive *self, rota_error *error) {
    if (errno == ENOMEM)
        return rota_fail_memory(error);
    return rota_fail(error, ROTA_INVALID, "cannot make the .npz archive: %s",
                     self->calls.strerror(self->zip));
}

static zip_source_t *make_npy(archive *self, rota_tensor tensor) {
    self->text.size = 0;
    write_npy_header(&self->text, tensor.type);
    uint8_t *header = rota_arena_alloc(&self->headers, self->text.size, 1);
    if (!header || self->text.has_failed)
        return NULL;
    memcpy(header, self->text.data, self->text.size);
    zip_buffer_fragment_t parts[] = {{header, self->text.size},
                                     {tensor.data, rota_type_size(tensor.type)}};
    return self->calls.source_buffer_fragment_create(parts, parts[1].length ? 2 : 1, 0, NULL);
}

static rota_status add_member(archive *self, rota_named_tensor named, rota_error *error) {
    const libzip *calls = &self->calls;
    zip_source_t *npy = make_npy(self, named.tensor);
    if (!npy)
        return rota_fail_memory(error);
    self->text.size = 0;
    buffer_printf(&self->text, "%s.npy", named.name);
    zip_int64_t index = self->text.has_failed
                            ? -1
                            : calls->file_add(self->zip, self->text.data, npy, ZIP_FL_ENC_UTF_8);
    if (index < 0)
        calls->source_free(npy);
    if (index < 0 || calls->set_file_compression(self->zip, (zip_uint64_t)index, ZIP_CM_STORE, 0) ||
        calls->file_set_mtime(self->zip, (zip_uint64_t)index, EARLY_1980, 0))
        return fail_archive(self, error);
    return ROTA_OK;
}

static rota_status fill_archive(archive *self, const rota_named_tensor *tensors, size_t count,
                                rota_error *error) {
    for (size_t i = 0; i < count; i++)
        ROTA_TRY(add_member(self, tensors[i], error));
    if (self->calls.close(self->zip) != 0)
        return fail_archive(self, error);
    self->zip = NULL;
    return ROTA_OK;
}

static rota_status copy_archive(const archive *self, buffer *to, rota_error *error) {
    zip_stat_t facts;
    if (self->calls.source_stat(self->file, &facts) != 0 || self->calls.source_open(self->file))
        return rota_fail_memory(error);
    char *end = buffer_reserve(to, facts.size);
    bool is_whole =
        end && self->calls.source_read(self->file, end, facts.size) == (zip_int64_t)facts.size;
    self->calls.source_close(self->file);
    to->size += is_whole ? facts.size : 0;
    return is_whole ? ROTA_OK : rota_fail_memory(error);
}

rota_status write_npz(buffer *to, const rota_named_tensor *tensors, size_t count,
                      rota_error *error) {
    if (count == 0) { /* libzip writes nothing for an empty archive */
        buffer_add(to, (const char[22]){"PK\5\6"}, 22);
        return to->has_failed ? rota_fail_memory(error) : ROTA_OK;
    }
    archive self = {0};
    ROTA_TRY(open_libzip(&self.calls, error));
    errno = 0;
    self.file = self.calls.source_buffer_create(NULL, 0, 0, NULL);
    self.zip = self.file ? self.calls.open_from_source(self.file, ZIP_TRUNCATE, NULL) : NULL;
    if (self.zip)
        self.calls.source_keep(self.file);
    rota_status status =
        self.zip ? fill_archive(&self, tensors, count, error) : rota_fail_memory(error);
    if (status == ROTA_OK)
        status = copy_archive(&self, to, error);
    self.calls.discard(self.zip);
    self.calls.source_free(self.file);
    rota_arena_free(&self.headers);
    buffer_free(&self.text);
    return status;
}
