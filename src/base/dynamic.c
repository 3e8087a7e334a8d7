#include "base/dynamic.h"

#include "base/error.h"

#include <dlfcn.h>
#include <errno.h>

rota_status rota_dynamic_open(const char *path, int flags, void **library, rota_error *error) {
    errno = 0;
    if ((*library = dlopen(path, RTLD_NOW | RTLD_LOCAL | flags)))
        return ROTA_OK;
    bool lacks_memory = errno == ENOMEM;
    const char *text = dlerror(); /* which sets errno to the linker's own */
    if (lacks_memory || errno == ENOMEM)
        return rota_fail(error, ROTA_NO_MEMORY, "out of memory: %s", text);
    rota_status status = errno == EMFILE || errno == ENFILE ? ROTA_SYSTEM : ROTA_UNSUPPORTED;
    return rota_fail(error, status, "%s", text);
}
