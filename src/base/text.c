#include "base/text.h"

#include <stdint.h>
#include <string.h>

/* The length of the printable character at `text`, or 0. */
static size_t character_length(const unsigned char *text) {
    if (text[0] < 0x80)
        return text[0] >= ' ' && text[0] != 0x7F;
    size_t length =
        text[0] < 0xC2 || text[0] > 0xF4 ? 0 : 2 + (text[0] >= 0xE0) + (text[0] >= 0xF0);
    uint32_t code = text[0] & (0x7FU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xC0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3F);
    }
    static const uint32_t least[] = {0, 0, 0xA0, 0x800, 0x10000};
    return code >= least[length] && code <= 0x10FFFF && code >> 11 != 0x1B ? length : 0;
}

void rota_copy_foreign_text(char *to, size_t room, const char *from) {
    memmove(to, from, room - 1); /* first, since its writer may still be changing it */
    to[room - 1] = '\0';
    for (size_t length; *to; to += length)
        if ((length = character_length((const unsigned char *)to)) == 0) {
            *to = *to == '\n' || *to == '\t' || *to == '\r' ? ' ' : '?';
            length = 1;
        }
}
