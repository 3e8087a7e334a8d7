/* The bytes of a show region: a table that describes it, and then two buffers. docs/show.md gives
 * the same to readers in other languages, so any change needs a new version.
 *
 * Frame n goes to buffer n % 2, whose `sequence` is 0 while it is written. No number comes twice,
 * so a reader that still finds n there after its copy has the whole of frame n. */
#ifndef ROTA_SHOW_REGION_H
#define ROTA_SHOW_REGION_H

#include <rota/show.h>

#include <stdatomic.h>

/* GCC warns that TSan cannot follow fences. Nor can it follow memory from mapping to mapping. */
#if defined(__SANITIZE_THREAD__) && !defined(__clang__)
#pragma GCC diagnostic ignored "-Wtsan"
#endif

#define ROTA_SHOW_MAGIC "ROTASHOW"
#define ROTA_SHOW_VERSION 1
#define ROTA_SHOW_MAX_TABLE ((size_t)64 << 20)
#define ROTA_SHOW_MAX_FRAME ROTA_MAX_TENSOR_BYTES

typedef struct rota_show_port {
    uint64_t offset;  /* in a frame */
    uint32_t name_at; /* in the table; the name ends with a zero */
    uint32_t dtype;
    uint32_t rank;
    uint32_t reserved;
    int64_t dims[ROTA_MAX_RANK];
} rota_show_port;

/* It never changes. Both sizes are multiples of ROTA_ALIGNMENT. */
typedef struct rota_show_shape {
    char magic[8];
    uint32_t version;
    uint32_t port_count;
    uint64_t table_size;
    uint64_t frame_size;
    uint64_t reserved[4];
} rota_show_shape;

/* The ports' names follow the ports, and the last byte is a zero. */
typedef struct rota_show_table {
    rota_show_shape shape;
    _Atomic uint64_t latest;
    _Atomic uint32_t bell; /* a futex, which changes after `latest` or `is_closed` does */
    _Atomic uint32_t is_closed;
    uint64_t reserved[6];
    char link_name[256]; /* without its directory */
    rota_show_port ports[];
} rota_show_table;

typedef struct rota_show_facts {
    uint64_t epoch, number, wait_ns, shown_at;
    uint8_t mode, is_alone, owner, part_count;
    uint8_t reserved[4];
    uint8_t renderers[ROTA_MAX_PARTS];
} rota_show_facts;

typedef struct rota_show_buffer {
    _Atomic uint64_t sequence;
    rota_show_facts facts;
    uint64_t reserved[6];
    char frame[];
} rota_show_buffer;

#define ROTA_SHOW_AT(type, field, offset)                                                          \
    _Static_assert(offsetof(rota_show_##type, field) == (offset), "the layout is published")

ROTA_SHOW_AT(table, shape.version, 8);
ROTA_SHOW_AT(table, shape.port_count, 12);
ROTA_SHOW_AT(table, shape.table_size, 16);
ROTA_SHOW_AT(table, shape.frame_size, 24);
ROTA_SHOW_AT(table, latest, 64);
ROTA_SHOW_AT(table, bell, 72);
ROTA_SHOW_AT(table, is_closed, 76);
ROTA_SHOW_AT(table, link_name, 128);
ROTA_SHOW_AT(table, ports, 384);
ROTA_SHOW_AT(port, name_at, 8);
ROTA_SHOW_AT(port, dtype, 12);
ROTA_SHOW_AT(port, rank, 16);
ROTA_SHOW_AT(port, dims, 24);
_Static_assert(sizeof(rota_show_port) == 280, "the layout is published");
ROTA_SHOW_AT(buffer, facts.epoch, 8);
ROTA_SHOW_AT(buffer, facts.number, 16);
ROTA_SHOW_AT(buffer, facts.wait_ns, 24);
ROTA_SHOW_AT(buffer, facts.shown_at, 32);
ROTA_SHOW_AT(buffer, facts.mode, 40);
ROTA_SHOW_AT(buffer, facts.is_alone, 41);
ROTA_SHOW_AT(buffer, facts.owner, 42);
ROTA_SHOW_AT(buffer, facts.part_count, 43);
ROTA_SHOW_AT(buffer, facts.renderers, 48);
ROTA_SHOW_AT(buffer, frame, 128);

/* Where a buffer begins. The region ends where a third would. */
static inline size_t rota_show_buffer_offset(const rota_show_shape *shape, size_t index) {
    return shape->table_size + index * (sizeof(rota_show_buffer) + shape->frame_size);
}

static inline size_t rota_show_region_size(const rota_show_shape *shape) {
    return rota_show_buffer_offset(shape, 2);
}

/* `shape` is the caller's own copy, since another process could change the region's. */
static inline rota_show_buffer *
rota_show_buffer_for(rota_show_table *region, const rota_show_shape *shape, uint64_t sequence) {
    return (rota_show_buffer *)((char *)region + rota_show_buffer_offset(shape, sequence % 2));
}

#endif
