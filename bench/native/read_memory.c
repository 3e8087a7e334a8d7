/* Reads memory as fast as one core can, which takes several streams at once. */
#include <stddef.h>
#include <stdint.h>

enum {
    STREAMS = 4,
    LINE = 64,
    AHEAD = 8 * LINE
};

/* One byte of each cache line is enough to bring all of it. */
__attribute__((visibility("default"))) unsigned read_memory(const uint8_t *data, size_t size) {
    size_t each = size / STREAMS / LINE * LINE;
    unsigned sum = 0;
    for (size_t at = 0; at + AHEAD < each; at += LINE)
        for (size_t stream = 0; stream < STREAMS; stream++) {
            __builtin_prefetch(data + stream * each + at + AHEAD);
            sum += data[stream * each + at];
        }
    return sum;
}
