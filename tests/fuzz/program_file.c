/* Whole program files. Each is tried as it is, and then with a header that vouches for it, so that
 * changes reach the spans and the relocations. Its code is laid out, and never run. */
#include "rig/programs.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

/* From docs/file-format.md. */
enum {
    FILE_SIZE_AT = 40,
    CHECKSUM_AT = 56,
    HEADER_SIZE = 64
};

static void seal(char *file, uint64_t size) {
    memcpy(file + FILE_SIZE_AT, &size, sizeof size);
    uint64_t checksum = XXH3_64bits_withSeed(file + HEADER_SIZE, size - HEADER_SIZE,
                                             XXH3_64bits(file, CHECKSUM_AT));
    memcpy(file + CHECKSUM_AT, &checksum, sizeof checksum);
}

static void inspect(rota_bytes bytes) {
    rota_file file;
    if (!succeeds(rota_file_copy(bytes, &file, &error)))
        return;
    const char *start = file.pages.data;
    ensure(file.manifest.data == start + HEADER_SIZE && file.data.size <= bytes.size);
    ensure(file.manifest.size <= bytes.size - file.data.size - HEADER_SIZE);
    ensure(file.data.data + file.data.size == start + bytes.size);
    rota_program *program;
    if (!succeeds(rota_program_from_file(&file, ROTA_TO_INSPECT, &program, &error)))
        return;
    check_program(program);
    rota_program_release(program);
    accepted_count++;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *sealed = as_text(data, size);
    if (size >= HEADER_SIZE)
        seal(sealed, size);
    rota_file file;
    if (succeeds(rota_file_copy((rota_bytes){(const char *)data, size}, &file, &error))) {
        ensure(memcmp(sealed, data, size) == 0);
        rota_file_close(&file);
    }
    inspect((rota_bytes){sealed, size});
    free(sealed);
    return 0;
}

static void add_if_small(rota_bytes file) {
    if (file.size <= MOST_INPUT_BYTES)
        add_seed(file);
}

void make_seeds(void) {
    ensure(for_each_file(TESTS "/fixtures/*/*.rota", add_if_small) > 0);
}
