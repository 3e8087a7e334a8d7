#include "show/writer.h"

#include "base/checked.h"
#include "base/error.h"
#include "base/wait.h"
#include "show/region.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>

struct rota_show_writer {
    rota_show_table *region;
    rota_show_shape shape;
    uint64_t latest;
    int fd;
    char target[48]; /* of the link */
    char path[];
};

static rota_status measure(const rota_buffers *outputs, rota_show_shape *shape, rota_error *error) {
    size_t table_size = sizeof(rota_show_table) + 1;
    for (size_t i = 0; i < outputs->count; i++)
        table_size += sizeof(rota_show_port) + strlen(outputs->items[i].port.name) + 1;
    if (table_size > ROTA_SHOW_MAX_TABLE)
        return rota_fail(error, ROTA_LIMIT,
                         "%zu outputs and their names are past a show region's limit of 64 MiB",
                         outputs->count);
    if (outputs->size > ROTA_SHOW_MAX_FRAME)
        return rota_fail(error, ROTA_LIMIT, "a frame of %zu bytes is past the limit of 1 TiB",
                         outputs->size);
    *shape = (rota_show_shape){ROTA_SHOW_MAGIC, ROTA_SHOW_VERSION, (uint32_t)outputs->count,
                               rota_round_up(table_size, ROTA_ALIGNMENT),
                               rota_round_up(outputs->size, ROTA_ALIGNMENT)};
    return ROTA_OK;
}

static void write_table(rota_show_writer *self, const rota_buffers *outputs) {
    rota_show_table *table = self->region;
    table->shape = self->shape;
    snprintf(table->link_name, sizeof table->link_name, "%s", basename(self->path));
    char *name = (char *)&table->ports[outputs->count];
    for (size_t i = 0; i < outputs->count; i++) {
        const rota_buffer *output = &outputs->items[i];
        rota_type type = output->port.type;
        table->ports[i] = (rota_show_port){output->offset, (uint32_t)(name - (char *)table),
                                           type.dtype, type.rank};
        for (uint32_t axis = 0; axis < type.rank; axis++)
            table->ports[i].dims[axis] = type.dims[axis];
        name = stpcpy(name, output->port.name) + 1;
    }
}

static rota_status make_link(const rota_show_writer *self, rota_error *error) {
    char draft[PATH_MAX + 64];
    int directory_size = (int)(basename(self->path) - self->path);
    snprintf(draft, sizeof draft, "%.*s.%d-%" PRIx64 ".tmp", directory_size, self->path, gettid(),
             rota_now());
    if (symlink(self->target, draft) != 0)
        return rota_fail_errno(error, "cannot make the link %s", self->path);
    if (rename(draft, self->path) == 0)
        return ROTA_OK;
    rota_status status = rota_fail_errno(error, "cannot make the link %s", self->path);
    unlink(draft);
    return status;
}

static rota_status set_up(rota_show_writer *self, const rota_buffers *outputs, rota_error *error) {
    ROTA_TRY(measure(outputs, &self->shape, error));
    size_t size = rota_show_region_size(&self->shape);
    ROTA_TRY(rota_memfd_create("rota-show", size, &self->fd, error));
    /* The lock lasts as long as we do, so it is how readers learn of a kill. */
    if (fchmod(self->fd, 0444) != 0 || flock(self->fd, LOCK_EX | LOCK_NB) != 0)
        return rota_fail_errno(error, "cannot lock the show region");
    void *region = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, self->fd, 0);
    if (region == MAP_FAILED)
        return rota_fail_errno(error, "cannot map %zu bytes of shared memory", size);
    self->region = region;
    write_table(self, outputs);
    snprintf(self->target, sizeof self->target, "/proc/%d/fd/%d", getpid(), self->fd);
    return make_link(self, error);
}

static void release(rota_show_writer *self) {
    if (self->region)
        munmap(self->region, rota_show_region_size(&self->shape));
    if (self->fd >= 0)
        close(self->fd);
    free(self);
}

rota_status rota_show_writer_create(const char *path, const rota_buffers *outputs,
                                    rota_show_writer **writer, rota_error *error) {
    *writer = NULL;
    size_t path_size = strlen(path) + 1;
    rota_show_writer *self = calloc(1, sizeof *self + path_size);
    if (!self)
        return rota_fail_memory(error);
    self->fd = -1;
    memcpy(self->path, path, path_size);
    rota_status status = set_up(self, outputs, error);
    if (status == ROTA_OK)
        *writer = self;
    else
        release(self);
    return status;
}

static void wake_readers(rota_show_table *region) {
    atomic_fetch_add_explicit(&region->bell, 1, memory_order_release);
    rota_shared_wake(&region->bell, INT_MAX);
}

void rota_show_writer_destroy(rota_show_writer *self) {
    if (!self)
        return;
    /* The link goes first, so that a reader who opens the path again does not come back here. */
    char target[sizeof self->target] = "";
    if (readlink(self->path, target, sizeof target - 1) > 0 && strcmp(target, self->target) == 0)
        unlink(self->path);
    atomic_store_explicit(&self->region->is_closed, 1, memory_order_release);
    wake_readers(self->region);
    release(self);
}

static rota_show_buffer *take_hidden_buffer(rota_show_writer *self) {
    rota_show_buffer *buffer = rota_show_buffer_for(self->region, &self->shape, self->latest + 1);
    atomic_store_explicit(&buffer->sequence, 0, memory_order_release);
    /* Whoever sees a byte that is written after this also sees the 0. */
    atomic_thread_fence(memory_order_release);
    return buffer;
}

char *rota_show_writer_begin(rota_show_writer *self) {
    return take_hidden_buffer(self)->frame;
}

void rota_show_writer_commit(rota_show_writer *self, rota_frame_info info) {
    rota_show_buffer *buffer = take_hidden_buffer(self);
    buffer->facts = (rota_show_facts){.epoch = info.epoch,
                                      .number = info.number,
                                      .wait_ns = info.wait_ns,
                                      .shown_at = rota_now(),
                                      .mode = (uint8_t)info.mode,
                                      .is_alone = info.is_alone,
                                      .owner = info.owner,
                                      .part_count = info.part_count};
    memcpy(buffer->facts.renderers, info.renderers, sizeof info.renderers);
    self->latest++;
    atomic_store_explicit(&buffer->sequence, self->latest, memory_order_release);
    atomic_store_explicit(&self->region->latest, self->latest, memory_order_release);
    wake_readers(self->region);
}
