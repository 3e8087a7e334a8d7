/* The container: a header, the JSON manifest, and the data that the manifest points into.
 * docs/file-format.md describes it. */
#ifndef ROTA_PROGRAM_FILE_H
#define ROTA_PROGRAM_FILE_H

#include "base/memory.h"

#define ROTA_FORMAT_VERSION 1
#define ROTA_MAX_MANIFEST_BYTES ((size_t)256 << 20)

typedef struct rota_bytes {
    const char *data;
    size_t size;
} rota_bytes;

/* A file whose header and checksum have been checked. */
typedef struct rota_file {
    rota_pages pages;
    uint32_t version;
    rota_bytes contents;       /* all of it */
    rota_bytes manifest, data; /* parts of that */
    void *library;             /* its C kernels, if a sandbox has opened them already */
} rota_file;

/* Reads the file into private memory. A mapping would change, or fault, if the file did. */
rota_status rota_file_open(const char *path, rota_file *file, rota_error *error);

/* Maps a memfd that is sealed against writes, so that processes share one copy. */
rota_status rota_file_map(int fd, rota_file *file, rota_error *error);

rota_status rota_file_copy(rota_bytes bytes, rota_file *file, rota_error *error);
void rota_file_close(rota_file *file);

/* Sets the checksum of a whole file that has been changed. */
void rota_file_seal(char *contents);

/* Takes over pages that hold a file that this process has sealed. */
rota_file rota_file_adopt(rota_pages pages);

/* Makes private pages read-only, and such that what is evicted from them stays so. */
void rota_freeze_pages(rota_pages pages);

/* Gives up the whole pages within `part` of a file, and returns whether there were any. Unless it
 * is mapped, they read as zeros. */
bool rota_file_evict(rota_bytes part);

/* Builds a whole file in fresh pages; `*size` is its length. The data section is `pieces` in order,
 * each starting on a multiple of ROTA_ALIGNMENT. */
rota_status rota_file_assemble(rota_bytes manifest, const rota_bytes *pieces, size_t count,
                               rota_pages *pages, size_t *size, rota_error *error);

/* Sets errno if it fails. */
bool rota_write_all(int fd, rota_bytes bytes);

/* Replaces `path` in one step: a reader, or a crash, sees the old file or the new. A link is
 * followed, and the permissions are kept. */
rota_status rota_file_replace(const char *path, rota_bytes contents, rota_error *error);

#endif
