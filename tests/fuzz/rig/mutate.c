/* Mutations that suit the texts of our formats, and a few for their binary parts. */
#include "fuzz.h"

#include <ctype.h>

typedef struct text {
    char *data;
    size_t size, room;
    uint64_t chance;
} text;

typedef struct span {
    size_t start, size;
} span;

/* A mutation needs a copy of what it puts in, which may lie in the text. */
typedef struct piece {
    size_t size;
    char data[1024];
} piece;

static const char *const numbers[] = {"0",
                                      "0",
                                      "1",
                                      "1",
                                      "2",
                                      "3",
                                      "4",
                                      "5",
                                      "7",
                                      "8",
                                      "9",
                                      "16",
                                      "17",
                                      "31",
                                      "32",
                                      "33",
                                      "63",
                                      "64",
                                      "65",
                                      "128",
                                      "255",
                                      "256",
                                      "65536",
                                      "65537",
                                      "2147483647",
                                      "2147483648",
                                      "4294967296",
                                      "1099511627776",
                                      "281474976710656",
                                      "4611686018427387904",
                                      "9223372036854775807",
                                      "9223372036854775808",
                                      "18446744073709551615",
                                      "18446744073709551616",
                                      "-1",
                                      "-2",
                                      "-0",
                                      "-1099511627776",
                                      "-9223372036854775808",
                                      "0.5",
                                      "1e-46",
                                      "3.4028236e38",
                                      "1e308",
                                      "1e999"};

static const char *const words[] = {"true", "false", "null",   "NaN", "Infinity", "rows",
                                    "bool", "i8",    "u8",     "i32", "u32",      "i64",
                                    "u64",  "f16",   "bf16",   "f32", "f64",      "c64",
                                    "c128", "i4",    "f8e5m2", "",    "\\u00e9",  "%s%n"};

static const char *const items[] = {"[]",  "{}",   "null", "true", "0",      "-1",
                                    "1.5", "\"\"", "[[]]", "[0]",  "[null]", "\"NaN\""};

static size_t below(text *self, size_t limit) {
    return limit ? rota_mix(self->chance += 0x9E3779B97F4A7C15) % limit : 0;
}

#define ANY(self, list) (list)[below(self, ROTA_COUNT(list))]

static piece piece_of(const char *data, size_t size) {
    piece made = {rota_min(size, sizeof made.data)};
    memcpy(made.data, data, made.size);
    return made;
}

static piece word_piece(const char *word) {
    return piece_of(word, strlen(word));
}

static piece span_piece(const text *self, span from) {
    return piece_of(self->data + from.start, from.size);
}

/* Returns how many bytes are then in its place. */
static size_t replace(text *self, span old, piece fresh) {
    if (self->size - old.size + fresh.size > self->room)
        return old.size;
    char *at = self->data + old.start;
    memmove(at + fresh.size, at + old.size, self->size - old.start - old.size);
    memcpy(at, fresh.data, fresh.size);
    self->size = self->size - old.size + fresh.size;
    return fresh.size;
}

static bool is_in_word(const text *self, size_t at) {
    return at < self->size && (isalnum((unsigned char)self->data[at]) || self->data[at] == '_');
}

/* The first word or number that begins at `at` or later. */
static span next_token(const text *self, size_t at) {
    while (at < self->size && (!is_in_word(self, at) || is_in_word(self, at - 1)))
        at++;
    span found = {at, 0};
    while (is_in_word(self, at + found.size))
        found.size++;
    return found;
}

static span any_token(text *self, bool is_number) {
    span found = next_token(self, below(self, self->size));
    while (found.size > 0 && !isdigit((unsigned char)self->data[found.start]) == is_number)
        found = next_token(self, found.start + found.size);
    return found;
}

/* A size or a type that changes everywhere keeps shapes in agreement. */
static void change_token(text *self, bool is_number) {
    span old = any_token(self, is_number);
    piece former = span_piece(self, old);
    piece fresh = below(self, 3) == 0
                      ? span_piece(self, any_token(self, is_number))
                      : word_piece(is_number ? ANY(self, numbers) : ANY(self, words));
    if (below(self, 2) == 0) {
        replace(self, old, fresh);
        return;
    }
    for (span each = next_token(self, 0); each.size > 0;) {
        if (each.size == former.size &&
            memcmp(self->data + each.start, former.data, each.size) == 0)
            each.size = replace(self, each, fresh);
        each = next_token(self, each.start + each.size);
    }
}

static bool is_one_of(const text *self, size_t at, const char *marks) {
    return self->data[at] && strchr(marks, self->data[at]);
}

/* From after one of `openers` to the comma or the bracket that ends what begins there. */
static span any_item(text *self, const char *openers) {
    size_t start = below(self, self->size);
    while (start < self->size && !is_one_of(self, start++, openers))
        continue;
    size_t end = start;
    for (size_t depth = 0; end < self->size && (depth || !is_one_of(self, end, ",]})")); end++)
        depth += (size_t)is_one_of(self, end, "[{(") - (size_t)is_one_of(self, end, "]})");
    return (span){start, end - start};
}

static void remove_item(text *self) {
    span gone = any_item(self, ",[{(");
    if (gone.start > 0 && self->data[gone.start - 1] == ',')
        gone = (span){gone.start - 1, gone.size + 1};
    else if (gone.start + gone.size < self->size && self->data[gone.start + gone.size] == ',')
        gone.size++;
    replace(self, gone, word_piece(""));
}

static void copy_item(text *self) {
    span from = any_item(self, ",[{(");
    piece copy = span_piece(self, from);
    span place = {below(self, 2) ? from.start : any_item(self, ",[{(").start, 0};
    for (size_t times = below(self, 8) ? 1 : below(self, 70); times > 0; times--) {
        replace(self, place, word_piece(","));
        replace(self, place, copy);
    }
}

static void change_value(text *self) {
    piece fresh =
        below(self, 2) ? word_piece(ANY(self, items)) : span_piece(self, any_item(self, ":["));
    replace(self, any_item(self, ":["), fresh);
}

static void change_bytes(text *self) {
    static const uint64_t values[] = {0,   1,       2,        3,          8,          64,
                                      255, 1 << 16, 1U << 31, 1ULL << 62, 1ULL << 63, UINT64_MAX};
    size_t width = (size_t)1 << below(self, 4);
    size_t at = below(self, self->size) / width * width;
    width = rota_min(width, self->size - at);
    uint64_t value = 0;
    memcpy(&value, self->data + at, width);
    size_t how = below(self, 3);
    value = how == 0   ? ANY(self, values)
            : how == 1 ? value + below(self, 5) - 2
                       : value ^ (uint64_t)1 << below(self, 8 * width);
    memcpy(self->data + at, &value, width);
}

static void cut_short(text *self) {
    self->size = below(self, self->size);
}

static void mutate_once(text *self) {
    size_t choice = below(self, 20);
    if (choice < 9)
        change_token(self, choice < 6);
    else if (choice < 11)
        remove_item(self);
    else if (choice < 13)
        copy_item(self);
    else if (choice < 15)
        change_value(self);
    else if (choice < 19)
        change_bytes(self);
    else
        cut_short(self);
}

size_t mutate(char *data, size_t size, size_t room, uint64_t seed) {
    text self = {data, size, room, rota_mix(seed)};
    do
        mutate_once(&self);
    while (below(&self, 3) == 0);
    return self.size;
}
