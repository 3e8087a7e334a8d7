/* Opening a show region. A link that a killed writer left may lead to any file of any process. */
#include "base/checked.h"
#include "base/error.h"
#include "base/tensor.h"
#include "show/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define refuse_file(error, why)                                                                    \
    rota_fail(error, ROTA_INVALID, "it is no show region, since %s. Is its server running?", why)
#define refuse_damage(error, what)                                                                 \
    rota_fail(error, ROTA_INVALID, "the show region is damaged: %s", what)

static rota_status explain_refusal(rota_error *error) {
    if (errno == ENOENT)
        return rota_fail(
            error, ROTA_NOT_FOUND,
            "there is no show region. Is its server running, with the program loaded?");
    if (errno == EACCES)
        return rota_fail_errno(error, "a reader must run as the server's user, or as root");
    return rota_fail_errno(error, "cannot open it");
}

static rota_status open_sealed(rota_show *self, const char *path, size_t *size, rota_error *error) {
    /* It looks first, since even opening a device or a pipe can disturb it. */
    struct stat facts;
    if (stat(path, &facts) != 0)
        return explain_refusal(error);
    if (!S_ISREG(facts.st_mode))
        return refuse_file(error, "it is not a regular file");
    self->fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (self->fd < 0)
        return explain_refusal(error);
    /* The size is taken after the seals are seen, so the mapping can never lose its pages. */
    int seals = fcntl(self->fd, F_GET_SEALS);
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || !(seals & F_SEAL_GROW))
        return refuse_file(error, "it is not shared memory of a sealed size");
    if (fstat(self->fd, &facts) != 0)
        return explain_refusal(error);
    *size = (size_t)facts.st_size;
    return ROTA_OK;
}

static rota_status read_shape(rota_show *self, size_t size, rota_error *error) {
    rota_show_shape *shape = &self->shape;
    if (pread(self->fd, shape, sizeof *shape, 0) != sizeof *shape ||
        memcmp(shape->magic, ROTA_SHOW_MAGIC, sizeof shape->magic) != 0)
        return refuse_file(error, "it does not begin with " ROTA_SHOW_MAGIC);
    if (shape->version != ROTA_SHOW_VERSION)
        return rota_fail(error, ROTA_UNSUPPORTED,
                         "the show region has version %u, and this Rota reads %d: use the server's",
                         shape->version, ROTA_SHOW_VERSION);
    if (shape->table_size > ROTA_SHOW_MAX_TABLE || shape->frame_size > ROTA_SHOW_MAX_FRAME ||
        (shape->table_size | shape->frame_size) % ROTA_ALIGNMENT != 0 ||
        rota_show_region_size(shape) != size)
        return refuse_damage(error, "its sizes do not add up");
    if (sizeof(rota_show_table) + shape->port_count * sizeof(rota_show_port) >= shape->table_size)
        return refuse_damage(error, "its ports do not fit its table");
    return ROTA_OK;
}

static bool is_valid_type(rota_type type) {
    if (type.rank > ROTA_MAX_RANK || rota_dtype_size(type.dtype) == 0)
        return false;
    /* As a size, a negative dimension is past the limit. */
    return rota_type_check_size(type, NULL) == ROTA_OK;
}

static rota_status read_ports(rota_show *self, const rota_show_table *table, rota_error *error) {
    const rota_show_shape *shape = &self->shape;
    rota_buffer *items = rota_arena_alloc(&self->arena, shape->port_count, sizeof *items);
    if (!items)
        return rota_fail_memory(error);
    const char *bytes = (const char *)table;
    for (size_t i = 0; i < shape->port_count; i++) {
        const rota_show_port *port = &table->ports[i];
        rota_type type = {(rota_dtype)port->dtype, port->rank, port->dims};
        if (port->name_at >= shape->table_size || bytes[shape->table_size - 1] != '\0')
            return refuse_damage(error, "an output's name is outside the table");
        if (!is_valid_type(type))
            return refuse_damage(error, "an output has no valid type");
        items[i] = (rota_buffer){
            {bytes + port->name_at, type}, ROTA_OUTPUT, rota_type_size(type), port->offset};
        if (!rota_within(items[i].offset, items[i].size, shape->frame_size))
            return refuse_damage(error, "an output is outside the frame");
    }
    self->outputs = (rota_buffers){items, shape->port_count, shape->frame_size};
    return ROTA_OK;
}

/* A server that restarts with the same process id may use the descriptor for another program. */
static rota_status check_link(const rota_show_table *table, const char *path, rota_error *error) {
    char start[sizeof "/proc/"] = "";
    if (readlink(path, start, sizeof start - 1) > 0 && strcmp(start, "/proc/") == 0 &&
        strncmp(basename(path), table->link_name, sizeof table->link_name) != 0)
        return rota_fail(error, ROTA_INVALID,
                         "the link is stale, and leads to the show region of another program. Is "
                         "this one loaded?");
    return ROTA_OK;
}

static rota_status map_region(rota_show *self, const char *path, rota_error *error) {
    size_t size = 0;
    ROTA_TRY(open_sealed(self, path, &size, error));
    ROTA_TRY(read_shape(self, size, error));
    void *region = mmap(NULL, size, PROT_READ, MAP_SHARED, self->fd, 0);
    if (region == MAP_FAILED)
        return rota_fail_errno(error, "cannot map %zu bytes of shared memory", size);
    self->region = region;
    rota_show_table *table = rota_arena_alloc(&self->arena, self->shape.table_size, 1);
    if (!table)
        return rota_fail_memory(error);
    memcpy(table, region, self->shape.table_size);
    ROTA_TRY(check_link(table, path, error));
    return read_ports(self, table, error);
}

rota_status rota_show_open(const char *path, rota_show **show, rota_error *error) {
    if (show)
        *show = NULL;
    if (!path || !show)
        return rota_fail(error, ROTA_INVALID, "the path or the place for the show is null");
    rota_show *self = calloc(1, sizeof *self);
    if (!self)
        return rota_fail_memory(error);
    self->fd = -1;
    rota_status status = map_region(self, path, error);
    if (status == ROTA_OK) {
        *show = self;
    } else {
        rota_error_prefix(error, "%s", path);
        rota_show_close(self);
    }
    return status;
}

void rota_show_close(rota_show *self) {
    if (!self)
        return;
    if (self->region)
        munmap(self->region, rota_show_region_size(&self->shape));
    if (self->fd >= 0)
        close(self->fd);
    rota_arena_free(&self->arena);
    free(self);
}

size_t rota_show_output_count(const rota_show *self) {
    return self ? self->outputs.count : 0;
}

const rota_port *rota_show_output(const rota_show *self, size_t index) {
    return index < rota_show_output_count(self) ? &self->outputs.items[index].port : NULL;
}
