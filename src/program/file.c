#include "program/file.h"

#include "base/checked.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/tuning.h"

#include <rota/kernel.h>

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

/* As in PNG, the bytes around the name show up a transfer that treated the file as text. */
static const char magic[8] = {'\x89', 'R', 'O', 'T', 'A', '\r', '\n', '\x1a'};

typedef struct header {
    char magic[8];
    uint32_t version;
    uint32_t unused[7];
    uint64_t file_size;
    uint64_t manifest_size;
    uint64_t checksum;
} header;

_Static_assert(offsetof(header, version) == 8 && offsetof(header, file_size) == 40 &&
                   offsetof(header, checksum) == 56 && sizeof(header) == 64,
               "the header's layout is fixed");
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files are little-endian");

static uint64_t checksum(const char *file, size_t size) {
    return rota_hash(file + sizeof(header), size - sizeof(header),
                     rota_hash(file, offsetof(header, checksum), 0));
}

static size_t data_offset(size_t manifest_size) {
    return rota_round_up(sizeof(header) + manifest_size, ROTA_ALIGNMENT);
}

static rota_status check_header(const header *head, size_t size, rota_error *error) {
    if (size == 0)
        return rota_fail(error, ROTA_BAD_PROGRAM, "not a Rota program: the file is empty");
    if (memcmp(head->magic, magic, rota_min(size, sizeof magic)) != 0)
        return rota_fail(error, ROTA_BAD_PROGRAM, "not a Rota program: the magic number is wrong");
    if (size < sizeof *head)
        return rota_fail(error, ROTA_BAD_PROGRAM, "truncated: %zu bytes is less than a header",
                         size);
    if (head->version > ROTA_FORMAT_VERSION)
        return rota_fail(error, ROTA_UNSUPPORTED,
                         "format version %" PRIu32
                         " is newer than this Rota reads (%d): upgrade Rota",
                         head->version, ROTA_FORMAT_VERSION);
    if (head->version == 0)
        return rota_fail(error, ROTA_BAD_PROGRAM, "damaged: there is no format version 0");
    if (head->file_size != size)
        return rota_fail(error, ROTA_BAD_PROGRAM,
                         "%s: it has %zu bytes, and its header says %" PRIu64,
                         size < head->file_size ? "truncated" : "damaged", size, head->file_size);
    if (head->manifest_size > size || data_offset(head->manifest_size) > size)
        return rota_fail(error, ROTA_BAD_PROGRAM, "damaged: the manifest's size is out of range");
    if (head->manifest_size > ROTA_MAX_MANIFEST_BYTES)
        return rota_fail(error, ROTA_LIMIT, "the manifest is past the limit of 256 MiB");
    return ROTA_OK;
}

rota_file rota_file_in(rota_pages pages) {
    const header *head = (const header *)pages.data;
    size_t offset = data_offset(head->manifest_size);
    return (rota_file){.pages = pages,
                       .version = head->version,
                       .contents = {pages.data, head->file_size},
                       .manifest = {pages.data + sizeof *head, head->manifest_size},
                       .data = {pages.data + offset, head->file_size - offset}};
}

static rota_status check_start(rota_bytes bytes, header *head, rota_error *error) {
    *head = (header){0};
    if (bytes.size > 0)
        memcpy(head, bytes.data, rota_min(bytes.size, sizeof *head));
    return check_header(head, bytes.size, error);
}

rota_status rota_file_check(rota_bytes bytes, rota_error *error) {
    header head;
    ROTA_TRY(check_start(bytes, &head, error));
    if (checksum(bytes.data, bytes.size) != head.checksum)
        return rota_fail(error, ROTA_BAD_PROGRAM, "damaged: the checksum does not match");
    return ROTA_OK;
}

void rota_freeze_pages(rota_pages pages) {
    mprotect(pages.data, pages.size, PROT_READ);
    /* Or the kernel would fill evicted pages in again, to make huge ones. */
    if (pages.size >= ROTA_HUGE_PAGE)
        madvise(pages.data, pages.size, MADV_NOHUGEPAGE);
}

/* For pages that have just been filled. Their source may have changed meanwhile, so it is they that
 * are checked. Closes the file if it is damaged. */
static rota_status accept_copy(rota_file *file, size_t size, rota_error *error) {
    rota_status status = rota_file_check((rota_bytes){file->pages.data, size}, error);
    if (status == ROTA_OK)
        *file = rota_file_adopt(file->pages);
    else
        rota_file_close(file);
    return status;
}

void rota_file_seal(char *contents) {
    header *head = (header *)contents;
    head->checksum = checksum(contents, head->file_size);
}

rota_file rota_file_adopt(rota_pages pages) {
    rota_freeze_pages(pages);
    return rota_file_in(pages);
}

static rota_status read_header(int fd, header *head, rota_error *error) {
    struct stat facts;
    if (fstat(fd, &facts) != 0)
        return rota_fail_errno(error, "cannot read");
    if (!S_ISREG(facts.st_mode))
        return rota_fail(error, ROTA_BAD_PROGRAM, "not a Rota program: it is %s",
                         S_ISDIR(facts.st_mode) ? "a directory" : "not a regular file");
    *head = (header){0};
    if (pread(fd, head, sizeof *head, 0) < 0)
        return rota_fail_errno(error, "cannot read");
    return check_header(head, (size_t)facts.st_size, error);
}

static rota_status read_all(int fd, char *data, size_t size, rota_error *error) {
    for (size_t done = 0; done < size;) {
        ssize_t count = pread(fd, data + done, size - done, (off_t)done);
        if (count < 0)
            return rota_fail_errno(error, "cannot read");
        if (count == 0)
            return rota_fail(error, ROTA_BAD_PROGRAM, "truncated while it was being read");
        done += (size_t)count;
    }
    return ROTA_OK;
}

static rota_status read_file(int fd, rota_file *file, rota_error *error) {
    header head;
    ROTA_TRY(read_header(fd, &head, error));
    *file = (rota_file){0};
    ROTA_TRY(rota_pages_map(head.file_size, &file->pages, error));
    rota_status status = read_all(fd, file->pages.data, head.file_size, error);
    if (status == ROTA_OK)
        return accept_copy(file, head.file_size, error);
    rota_file_close(file);
    return status;
}

rota_status rota_file_open(const char *path, rota_file *file, rota_error *error) {
    /* Without O_NONBLOCK, a FIFO would hang here rather than be refused. */
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return rota_fail_errno(error, "cannot open");
    rota_status status = read_file(fd, file, error);
    close(fd);
    return status;
}

rota_status rota_file_copy(rota_bytes bytes, rota_file *file, rota_error *error) {
    ROTA_TRY(check_start(bytes, &(header){0}, error));
    *file = (rota_file){0};
    ROTA_TRY(rota_pages_map(bytes.size, &file->pages, error));
    memcpy(file->pages.data, bytes.data, bytes.size);
    return accept_copy(file, bytes.size, error);
}

void rota_file_close(rota_file *file) {
    rota_pages_unmap(&file->pages);
}

void rota_file_evict(rota_bytes part) {
    size_t page = rota_page_size();
    size_t skipped = -(uintptr_t)part.data % page;
    if (part.size >= skipped + page)
        madvise((char *)part.data + skipped, (part.size - skipped) / page * page, MADV_DONTNEED);
}

static header make_header(size_t manifest_size, size_t file_size) {
    header head = {
        .version = ROTA_FORMAT_VERSION, .file_size = file_size, .manifest_size = manifest_size};
    memcpy(head.magic, magic, sizeof magic);
    return head;
}

rota_status rota_file_assemble(rota_bytes manifest, const rota_bytes *pieces, size_t count,
                               rota_pages *pages, size_t *size, rota_error *error) {
    size_t at = data_offset(manifest.size);
    *size = at;
    for (size_t i = 0; i < count; i++)
        *size += rota_round_up(pieces[i].size, ROTA_ALIGNMENT);
    ROTA_TRY(rota_pages_map(*size, pages, error));

    header *head = (header *)pages->data;
    *head = make_header(manifest.size, *size);
    memcpy(head + 1, manifest.data, manifest.size);
    for (size_t i = 0; i < count; i++) {
        if (pieces[i].size > 0)
            memcpy(pages->data + at, pieces[i].data, pieces[i].size);
        at += rota_round_up(pieces[i].size, ROTA_ALIGNMENT);
    }
    rota_file_seal(pages->data);
    return ROTA_OK;
}

bool rota_write_all(int fd, rota_bytes bytes) {
    while (bytes.size > 0) {
        ssize_t written = write(fd, bytes.data, bytes.size);
        if (written < 0)
            return false;
        bytes = (rota_bytes){bytes.data + written, bytes.size - (size_t)written};
    }
    return true;
}

static bool write_padded(int fd, rota_bytes piece, XXH3_state_t *sum, size_t *written) {
    static const char zeros[ROTA_ALIGNMENT];
    rota_bytes padding = {zeros, -piece.size % ROTA_ALIGNMENT};
    XXH3_64bits_update(sum, piece.data, piece.size);
    XXH3_64bits_update(sum, padding.data, padding.size);
    *written += piece.size + padding.size;
    return rota_write_all(fd, piece) && rota_write_all(fd, padding);
}

rota_status rota_file_write(int fd, rota_bytes manifest, size_t data_size,
                            rota_bytes (*next)(void *context), void *context, rota_error *error) {
    header head = make_header(manifest.size, data_offset(manifest.size) + data_size);
    XXH3_state_t sum;
    XXH3_INITSTATE(&sum);
    XXH3_64bits_reset_withSeed(&sum, rota_hash(&head, offsetof(header, checksum), 0));
    size_t written = sizeof head;
    bool is_fine = lseek(fd, sizeof head, SEEK_SET) >= 0;
    for (rota_bytes piece = manifest; is_fine && piece.data;)
        if ((is_fine = write_padded(fd, piece, &sum, &written)))
            piece = next(context);
    head.checksum = XXH3_64bits_digest(&sum);
    if (!is_fine || pwrite(fd, &head, sizeof head, 0) != sizeof head)
        return rota_fail_errno(error, "cannot write the program");
    if (written != head.file_size)
        return rota_fail(error, ROTA_INVALID, "the pieces do not have %zu bytes", data_size);
    return ROTA_OK;
}

rota_status rota_file_replace(const char *path, rota_bytes contents, rota_error *error) {
    struct stat facts;
    bool exists = stat(path, &facts) == 0;
    if (exists && !S_ISREG(facts.st_mode))
        return rota_fail(error, ROTA_INVALID, "cannot write %s: it is %s", path,
                         S_ISDIR(facts.st_mode) ? "a directory" : "not a regular file");
    char resolved[PATH_MAX];
    if (exists && readlink(path, resolved, 1) > 0 && realpath(path, resolved))
        path = resolved;
    char draft[PATH_MAX + 64];
    snprintf(draft, sizeof draft, "%s.%d-%" PRIx64 ".tmp", path, gettid(), rota_now());
    FILE *stream = fopen(draft, "wxe");
    if (!stream)
        return rota_fail_errno(error, "cannot write %s", path);
    bool written = (!exists || fchmod(fileno(stream), facts.st_mode & 0777) == 0) &&
                   fwrite(contents.data, 1, contents.size, stream) == contents.size &&
                   fflush(stream) == 0 && fsync(fileno(stream)) == 0 && rename(draft, path) == 0;
    rota_status status = written ? ROTA_OK : rota_fail_errno(error, "cannot write %s", path);
    fclose(stream);
    if (!written)
        unlink(draft);
    return status;
}
