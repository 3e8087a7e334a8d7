/* libzip is opened when it is needed: it brings OpenSSL, which would add half to every start. */
#ifndef ROTA_FORMATS_LIBZIP_H
#define ROTA_FORMATS_LIBZIP_H

#include <rota/base.h>

#include <zip.h>

// clang-format off
#define ZIP_FUNCTIONS(X) \
    X(source_buffer_create) X(source_buffer_fragment_create) X(source_free) X(source_keep) \
    X(source_open) X(source_read) X(source_close) X(source_stat) X(open_from_source) X(close) \
    X(discard) X(strerror) X(get_num_entries) X(stat_index) X(fopen_index) X(fread) X(fclose) \
    X(file_add) X(set_file_compression) X(file_set_mtime)
// clang-format on

typedef struct libzip {
#define DECLARE(name) __typeof__(zip_##name) *(name);
    ZIP_FUNCTIONS(DECLARE)
#undef DECLARE
} libzip;

/* The library stays loaded. Fails as `rota_dynamic_open` does. Any thread. */
rota_status open_libzip(libzip *self, rota_error *error);

#endif
