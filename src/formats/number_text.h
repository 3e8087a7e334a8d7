/* One element of any type that is not complex, as text. Any thread. */
#ifndef ROTA_FORMATS_NUMBER_TEXT_H
#define ROTA_FORMATS_NUMBER_TEXT_H

#include <rota/tensor.h>

#define LONGEST_NUMBER 48 /* the room that `number_to_text` needs */

/* The value of the first `count` bytes, which are digits. Neighbours are joined in three rounds. */
static inline uint64_t join_digits(uint64_t bytes, int count) {
    bytes = (bytes & 0x0F0F0F0F0F0F0F0F) << (32 - 4 * count) << (32 - 4 * count);
    bytes = (bytes * 10 + (bytes >> 8)) & 0x00FF00FF00FF00FF;
    bytes = (bytes * 100 + (bytes >> 16)) & 0x0000FFFF0000FFFF;
    return (bytes * 10000 + (bytes >> 32)) & UINT32_MAX;
}

/* `*text` is at a valid JSON number, NaN, Infinity or -Infinity, and is moved past it. All up to
 * `limit` can be read. A float is rounded to the nearest, and an integer must fit exactly. Fails
 * with ROTA_INVALID. */
rota_status number_from_text(const char **text, const char *limit, rota_dtype dtype, void *to,
                             rota_error *error);

/* Returns the end. A float gets the fewest digits that read back the same, and a point or an
 * exponent. One of 16 bits or fewer is written as the f32 that it equals. NaN and the infinities
 * are in quotes. */
char *number_to_text(char *to, rota_dtype dtype, const void *from);

#endif
