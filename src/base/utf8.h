/* One character of UTF-8 at a time. */
#ifndef ROTA_BASE_UTF8_H
#define ROTA_BASE_UTF8_H

#include <stddef.h>
#include <stdint.h>

/* The length of the character at `text`, or 0 if none is there. It reads nothing past a 0. */
static inline size_t rota_utf8_read(const char *text, uint32_t *code) {
    const unsigned char *bytes = (const unsigned char *)text;
    if ((*code = bytes[0]) < 0x80)
        return 1;
    if (bytes[0] < 0xC2 || bytes[0] > 0xF4)
        return 0;
    size_t length = 2 + (bytes[0] >= 0xE0) + (bytes[0] >= 0xF0);
    *code &= 0x7FU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xC0) != 0x80)
            return 0;
        *code = *code << 6 | (bytes[i] & 0x3F);
    }
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    return *code >= least[length] && *code <= 0x10FFFF && *code >> 11 != 0x1B ? length : 0;
}

/* Returns the length, which is at most 4. */
static inline size_t rota_utf8_write(char *to, uint32_t code) {
    size_t length = 1 + (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    for (size_t i = length; --i > 0; code >>= 6)
        to[i] = (char)(0x80 | (code & 0x3F));
    to[0] = (char)(length > 1 ? 0xFF00 >> length | code : code);
    return length;
}

#endif
