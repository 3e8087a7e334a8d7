/* .npy files. What is read, as its own type or as another, is written and read back the same. */
#include "formats/npy.h"
#include "formats/contents.h"
#include "rig/fuzz.h"

#include <limits.h>

static rota_bytes written(rota_tensor tensor) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/array.npy", scratch_directory());
    rota_bytes file;
    ensure(succeeds(write_npy(path, tensor, &error)));
    ensure(succeeds(read_contents(path, &file, &error)));
    remove(path);
    return file;
}

static rota_status read_npy(rota_bytes file, rota_tensor tensor) {
    stored_array array;
    ROTA_TRY(parse_npy(file, file.size, &array, &error));
    return load_array(&array, tensor, &error);
}

static bool read_as(rota_bytes file, rota_type type) {
    size_t size = rota_type_size(type);
    rota_tensor first = {type, exact_memory(size)};
    bool is_read = succeeds(read_npy(file, first));
    if (is_read) {
        rota_tensor second = {type, exact_memory(size)};
        rota_bytes again = written(first);
        ensure(succeeds(read_npy(again, second)));
        ensure(memcmp(first.data, second.data, size) == 0);
        free((void *)again.data);
        free(second.data);
    }
    free(first.data);
    return is_read;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    rota_bytes file = {(const char *)data, size};
    stored_array array;
    if (!succeeds(parse_npy(file, size, &array, &error)))
        return 0;
    rota_type type = array.type;
    ensure(type.rank <= ROTA_MAX_RANK && rota_type_size(type) < size);
    ensure(read_as(file, type));
    type.dtype = ROTA_BOOL + (data[size - 1] + size) % ROTA_U4;
    read_as(file, type);
    accepted_count++;
    return 0;
}

static void replace_in(rota_bytes file, const char *old, const char *fresh) {
    char *at = memmem(file.data, file.size, old, strlen(old));
    ensure(at);
    memcpy(at, fresh, strlen(old)); /* NOLINT(bugprone-not-null-terminated-result) */
}

void make_seeds(void) {
    int64_t values[12] = {1, 0, 2, 3, 0x4000000000000000};
    for (rota_dtype dtype = ROTA_BOOL; dtype <= ROTA_F8E5M2; dtype++) {
        rota_bytes file =
            written((rota_tensor){{dtype, dtype % 4, (const int64_t[]){2, 3, 1}}, values});
        add_seed(file);
        replace_in(file, "<", ">");
        replace_in(file, "False", "True ");
        add_seed(file);
        free((void *)file.data);
    }
}
