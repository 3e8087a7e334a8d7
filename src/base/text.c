#include "base/text.h"

#include "base/utf8.h"

#include <string.h>

/* The length of the printable character at `text`, or 0. */
static size_t character_length(const char *text) {
    uint32_t code;
    size_t length = rota_utf8_read(text, &code);
    return code >= ' ' && (code < 0x7F || code >= 0xA0) ? length : 0;
}

void rota_copy_foreign_text(char *to, size_t room, const char *from) {
    memmove(to, from, room - 1); /* first, since its writer may still be changing it */
    to[room - 1] = '\0';
    for (size_t length; *to; to += length)
        if ((length = character_length(to)) == 0) {
            *to = *to == '\n' || *to == '\t' || *to == '\r' ? ' ' : '?';
            length = 1;
        }
}
