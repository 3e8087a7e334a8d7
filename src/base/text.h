/* Text that somebody else wrote: a worker, a peer or a client. */
#ifndef ROTA_BASE_TEXT_H
#define ROTA_BASE_TEXT_H

#include <stddef.h>

/* Copies it, leaving valid UTF-8 with no control characters. Both buffers have `room` bytes, and
 * they may be the same. */
void rota_copy_foreign_text(char *to, size_t room, const char *from);

#endif
