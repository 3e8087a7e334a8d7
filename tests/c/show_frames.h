/* Frames that prove themselves whole: every byte, and all of the info, follows from the sequence.
 */
#ifndef ROTA_TESTS_SHOW_FRAMES_H
#define ROTA_TESTS_SHOW_FRAMES_H

#include "base/checked.h"
#include "show/writer.h"

#include <string.h>

/* The outputs are "picture": u8[rows,1920,3], "nothing": f32[0,3] and "stamp": u64[]. */
typedef struct test_outputs {
    int64_t dims[3];
    rota_buffer items[3];
    rota_buffers all;
} test_outputs;

static inline void describe_outputs(test_outputs *self, int64_t rows) {
    static const int64_t empty[] = {0, 3};
    size_t size = (size_t)rows * 1920 * 3;
    *self = (test_outputs){{rows, 1920, 3},
                           {{{"picture", {ROTA_U8, 3, self->dims}}, ROTA_OUTPUT, size, 0},
                            {{"nothing", {ROTA_F32, 2, empty}}, ROTA_OUTPUT, 0, size},
                            {{"stamp", {ROTA_U64}}, ROTA_OUTPUT, 8, size}},
                           {self->items, 3, size + ROTA_ALIGNMENT}};
}

static inline rota_frame_info info_for(uint64_t sequence) {
    rota_frame_info info = {.epoch = sequence + 100,
                            .number = sequence * 2,
                            .wait_ns = sequence * 1000,
                            .mode = (rota_place)(sequence % 3),
                            .is_alone = sequence % 2,
                            .owner = (uint8_t)(256 - sequence),
                            .part_count = (uint8_t)(sequence % (ROTA_MAX_PARTS + 1))};
    for (size_t part = 0; part < info.part_count; part++)
        info.renderers[part] = (uint8_t)(sequence + part);
    return info;
}

static inline void show_frame(rota_show_writer *writer, const test_outputs *outputs,
                              uint64_t sequence) {
    char *frame = rota_show_writer_begin(writer);
    memset(frame, (uint8_t)sequence, outputs->items[0].size);
    memcpy(frame + outputs->items[2].offset, &sequence, sizeof sequence);
    rota_show_writer_commit(writer, info_for(sequence));
}

#endif
