#include "formats/libzip.h"

#include "base/dynamic.h"
#include "base/error.h"

#include <dlfcn.h>

rota_status open_libzip(libzip *self, rota_error *error) {
    void *library;
    ROTA_TRY_IN(rota_dynamic_open(ROTA_LIBZIP_NAME, RTLD_NODELETE, &library, error), error,
                "a .npz file needs libzip");
    bool has_all = true;
#define FIND(name)                                                                                 \
    has_all &= (self->name = (__typeof__(self->name))dlsym(library, "zip_" #name)) != NULL;
    ZIP_FUNCTIONS(FIND)
    dlclose(library);
    return has_all ? ROTA_OK
                   : rota_fail(error, ROTA_UNSUPPORTED, "a .npz file needs libzip 1.4 or later");
}
