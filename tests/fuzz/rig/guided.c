/* The driver for libFuzzer. It writes the seeds to the directory that ROTA_FUZZ_CORPUS names. */
#include "fuzz.h"

#include <limits.h>

int LLVMFuzzerInitialize(const int *count, char ***arguments);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);

static const char *corpus;

void add_seed(rota_bytes seed) {
    static size_t count;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/seed-%zu", corpus, count++);
    ensure(succeeds(rota_file_replace(path, seed, &error)));
}

int LLVMFuzzerInitialize(const int *count, char ***arguments) {
    (void)count;
    (void)arguments;
    if ((corpus = getenv("ROTA_FUZZ_CORPUS")))
        make_seeds();
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
    return seed % 3 ? mutate((char *)data, size, room, seed) : LLVMFuzzerMutate(data, size, room);
}
