#ifndef ROTA_BASE_DYNAMIC_H
#define ROTA_BASE_DYNAMIC_H

#include <rota/base.h>

/* `dlopen`, with RTLD_NOW, RTLD_LOCAL and `flags`. The caller closes `*library`. Fails with the
 * dynamic linker's message: as ROTA_NO_MEMORY or ROTA_SYSTEM if it says that memory or descriptors
 * ran out, and otherwise as ROTA_UNSUPPORTED. Any thread. */
rota_status rota_dynamic_open(const char *path, int flags, void **library, rota_error *error);

#endif
