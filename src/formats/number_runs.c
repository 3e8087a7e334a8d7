#include "formats/number_runs.h"

#include "formats/number_text.h"

#include <string.h>

typedef unsigned char lanes __attribute__((vector_size(16)));
typedef char flags __attribute__((vector_size(16)));

static inline lanes load(const char *at) {
    lanes loaded;
    memcpy(&loaded, at, sizeof loaded);
    return loaded;
}

/* A bit for each lane. */
static inline uint64_t bits_of(flags set) {
#ifdef __SSE2__
    return (uint64_t)__builtin_ia32_pmovmskb128(set);
#else
    const uint64_t weights = 0x8040201008040201, ones = UINT64_MAX / 0xFF;
    uint64_t halves[2];
    memcpy(halves, &set, sizeof halves);
    return (halves[0] & weights) * ones >> 56 | (halves[1] & weights) * ones >> 56 << 8;
#endif
}

/* A bit for each of `size` bytes, which is set if the byte is from `first` to `last`. */
static inline uint64_t find(const char *at, int size, unsigned char first, unsigned char last) {
    uint64_t found = 0;
#pragma GCC unroll 4
    for (int i = 0; i < size; i += (int)sizeof(lanes))
        found |= bits_of((flags)(first == last
                                     ? load(at + i) == first
                                     : (lanes)(load(at + i) - first) <= (uint8_t)(last - first)))
                 << i;
    return found;
}

/* Moves each cursor that is on a member of `set` past that one. */
static inline uint64_t pass_one(uint64_t cursors, uint64_t set) {
    return (cursors & ~set) | (cursors & set) << 1;
}

/* Moves each cursor past the run of digits that it begins. The sum's carry does that. */
static inline uint64_t pass_digits(uint64_t cursors, uint64_t digits) {
    return (cursors + digits) & ~digits;
}

/* Of 64 bytes, the commas up to which all are numbers. A cursor begins after each comma, and they
 * go through JSON's grammar together. */
static inline uint64_t find_checked_commas(const char *at) {
    uint64_t digits = find(at, 64, '0', '9'), commas = find(at, 64, ',', ',');
    uint64_t minuses = find(at, 64, '-', '-'), points = find(at, 64, '.', '.');
    uint64_t whole = pass_one(pass_one(commas << 1 | 1, find(at, 64, ' ', ' ')), minuses);
    uint64_t faults = (whole & ~digits) | ((whole & find(at, 64, '0', '0')) << 1 & digits);
    uint64_t ends = pass_digits(whole, digits);
    uint64_t fraction = (ends & points) << 1;
    faults |= fraction & ~digits;
    ends = (ends & ~points) | pass_digits(fraction, digits);
    if (ends & ~commas) {
        uint64_t marks = find(at, 64, 'e', 'e');
        uint64_t exponent = pass_one((ends & marks) << 1, minuses | find(at, 64, '+', '+'));
        faults |= exponent & ~digits;
        faults |= ((ends & ~marks) | pass_digits(exponent, digits)) & ~commas;
    }
    return commas & ((faults & -faults) - 1);
}

size_t skip_number_run(const char **at, const char *end) {
    const char *next = *at;
    size_t count = 0;
    for (uint64_t commas; end - next >= 64 && (commas = find_checked_commas(next));) {
        count += (size_t)__builtin_popcountll(commas);
        next += 64 - __builtin_clzll(commas);
    }
    *at = next;
    return count;
}

static inline uint64_t load_word(const char *at) {
    uint64_t word;
    memcpy(&word, at, sizeof word);
    return word;
}

/* The first 16 of `count` digits after a point. */
static inline double read_fraction(const char *at, int count) {
    const lanes places = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    lanes kept = load(at) & (lanes)(places < (uint8_t)count);
    uint64_t halves[2];
    memcpy(halves, &kept, sizeof halves);
    return (double)(int64_t)(join_digits(halves[0], 8) * 100000000 + join_digits(halves[1], 8)) *
           1e-16;
}

size_t read_f32_run(const char **at, const char *end, char *to, size_t most) {
    const char *next = *at;
    size_t count = 0;
    for (uint64_t commas; count < most && end - next >= 32 && (commas = find(next, 32, ',', ','));
         count++) {
        int length = __builtin_ctzll(commas);
        int first = *next == ' ';
        bool is_negative = next[first] == '-';
        first += is_negative;
        uint64_t others = ~find(next, 32, '0', '9') >> first;
        int whole = __builtin_ctzll(others), point = first + whole;
        int places = next[point] == '.' ? __builtin_ctzll(others >> whole >> 1) : -1;
        if (whole == 0 || whole > 8 || point + 1 + places != length)
            break;
        double value = (double)(int64_t)join_digits(load_word(next + first), whole) +
                       read_fraction(next + point + 1, places < 0 ? 0 : places);
        /* These bound the true value, so it is sure if they round alike. */
        float below = (float)(value * (1 - 0x1p-49));
        float above = (float)(value * (1 + 0x1p-49) + (places > 16) * 2e-16);
        if (below != above)
            break;
        uint32_t bits;
        memcpy(&bits, &below, sizeof bits);
        bits |= (uint32_t)is_negative << 31;
        memcpy(to + count * sizeof bits, &bits, sizeof bits);
        next += length + 1;
    }
    *at = next;
    return count;
}
