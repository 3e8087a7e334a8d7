/* The driver for any compiler: TARGET ROUNDS [PATTERN]. It runs the files that match, the seeds,
 * and then the same mutations every time. An input that fails is left in TARGET.failure. */
#include "fuzz.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    MOST_KEPT = 1024
};

static rota_bytes kept[MOST_KEPT];
static size_t kept_count;
static int record = -1;

static bool is_accepted(rota_bytes input) {
    ensure(pwrite(record, input.data, input.size, 0) == (ssize_t)input.size &&
           ftruncate(record, (off_t)input.size) == 0);
    size_t before = accepted_count;
    char *copy = memcpy(exact_memory(input.size), input.data, input.size);
    LLVMFuzzerTestOneInput((const uint8_t *)copy, input.size);
    free(copy);
    return accepted_count > before;
}

static void replay(rota_bytes input) {
    is_accepted(input);
}

static void keep(size_t place, rota_bytes input) {
    free((void *)kept[place].data);
    kept[place] = (rota_bytes){as_text(input.data, input.size), input.size};
}

void add_seed(rota_bytes seed) {
    ensure(kept_count < MOST_KEPT / 2 && seed.size <= MOST_INPUT_BYTES);
    keep(kept_count++, seed);
}

int main(int count, char **arguments) {
    ensure(count >= 2);
    size_t rounds = strtoul(arguments[1], NULL, 10);
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s.failure", program_invocation_short_name);
    ensure((record = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0644)) >= 0);
#ifndef __SANITIZE_ADDRESS__
    ensure(setrlimit(RLIMIT_DATA, &(struct rlimit){512 << 20, 512 << 20}) == 0);
#endif
    size_t findings = count > 2 ? for_each_file(arguments[2], replay) : 0;
    make_seeds();
    size_t seeds = kept_count;
    ensure(seeds > 0);
    for (size_t i = 0; i < seeds; i++)
        ensure(is_accepted(kept[i]));

    /* Each seed has a descendant beside it: the last that was accepted. So changes add up. */
    for (size_t i = 0; i < seeds; i++)
        keep(seeds + i, kept[i]);
    size_t accepted = 0;
    for (size_t round = 0; round < rounds; round++) {
        static char data[MOST_INPUT_BYTES];
        rota_bytes from = kept[round % (2 * seeds)];
        memcpy(data, from.data, from.size);
        rota_bytes input = {data, mutate(data, from.size, sizeof data, round)};
        if (is_accepted(input)) {
            keep(seeds + round % seeds, input);
            accepted++;
        }
    }
    printf("%zu findings, %zu seeds, %zu mutations, of which %zu were accepted\n", findings, seeds,
           rounds, accepted);
    ensure(rounds == 0 || (accepted > 0 && accepted < rounds));
    return unlink(path);
}
