#include "cli/npz.h"

#include "base/checked.h"
#include "base/error.h"

#include <errno.h>
#include <minizip/ioapi.h>
#include <minizip/unzip.h>
#include <stdlib.h>
#include <string.h>

/* Gives minizip a stream over the bytes, which may have come from a pipe. */
static voidpf open_bytes(voidpf opaque, const void *file, int mode) {
    (void)opaque;
    (void)mode;
    const rota_bytes *bytes = file;
    return fmemopen((void *)bytes->data, bytes->size, "r");
}

static bool unpack(unzFile zip, char *data, size_t size) {
    if (unzOpenCurrentFile(zip) != UNZ_OK)
        return false;
    int got = 1;
    for (size_t at = 0; at < size && got > 0; at += (size_t)got)
        got = unzReadCurrentFile(zip, data + at, (unsigned)rota_min(size - at, 1 << 30));
    return unzCloseCurrentFile(zip) == UNZ_OK && got > 0;
}

static rota_status fail_to_unpack(const char *name, rota_error *error) {
    return rota_fail(error, ROTA_INVALID, "damaged: array \"%s\" cannot be unpacked", name);
}

static rota_status read_member(unzFile zip, const npz_visitor *visitor, rota_error *error) {
    unz_file_info64 facts;
    char name[1024] = "";
    if (unzGetCurrentFileInfo64(zip, &facts, name, sizeof name - 1, NULL, 0, NULL, 0) != UNZ_OK)
        return rota_fail(error, ROTA_INVALID, "damaged: the archive's index cannot be read");
    char *dot = strrchr(name, '.');
    if (!dot || strcmp(dot, ".npy") != 0)
        return rota_fail(error, ROTA_INVALID, "\"%s\" in the archive is not a .npy file", name);
    *dot = '\0';
    size_t size = facts.uncompressed_size;
    char start[4096];
    size_t seen = rota_min(size, sizeof start);
    if (!unpack(zip, start, seen))
        return fail_to_unpack(name, error);
    if (!visitor->is_worth_unpacking(visitor->context, (rota_bytes){start, seen}, size))
        return rota_fail(error, ROTA_LIMIT, "array \"%s\" has %zu bytes, far more than any input",
                         name, size);
    char *data = malloc(size + 1);
    if (!data)
        return rota_fail_memory(error);
    rota_status status = unpack(zip, data, size) ? visitor->visit(visitor->context, name,
                                                                  (rota_bytes){data, size}, error)
                                                 : fail_to_unpack(name, error);
    free(data);
    return status;
}

static rota_status read_archive(rota_bytes file, const npz_visitor *visitor, rota_error *error) {
    zlib_filefunc64_def access;
    fill_fopen64_filefunc(&access);
    access.zopen64_file = open_bytes;
    unzFile zip = unzOpen2_64(&file, &access);
    unz_global_info64 facts;
    rota_status status = ROTA_OK;
    if (!zip || unzGetGlobalInfo64(zip, &facts) != UNZ_OK)
        status =
            rota_fail(error, ROTA_INVALID, "truncated or damaged: the .npz archive has no index");
    for (size_t i = 0; status == ROTA_OK && i < facts.number_entry; i++)
        status =
            (i == 0 ? unzGoToFirstFile(zip) : unzGoToNextFile(zip)) == UNZ_OK
                ? read_member(zip, visitor, error)
                : rota_fail(error, ROTA_INVALID, "damaged: the archive's index cannot be read");
    unzClose(zip);
    return status;
}

/* Only errno tells whether it was memory that minizip lacked. */
rota_status read_npz(rota_bytes file, const npz_visitor *visitor, rota_error *error) {
    errno = 0;
    rota_status status = read_archive(file, visitor, error);
    return status == ROTA_INVALID && errno == ENOMEM ? rota_fail_memory(error) : status;
}
