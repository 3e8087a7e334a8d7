/* Time, chance and the queue of events. */
#include "world.h"

#include <signal.h>

typedef struct event {
    uint64_t time, order, life;
    node *at;
    event_function *function;
    void *data;
} event;

world_state world;

static event *heap;
static size_t heap_count;
static uint64_t orders, chance;

void give_up(const char *condition, const char *file, int line) {
    const plan *last = world.etcd.plan;
    print_error("%s:%d: seed %ju, at %.3f s: not so: %s\n", file, line, world.options.seed,
                (double)world.now / 1e9, condition);
    print_error("serial %ju, phase %d, epoch %ju, mode %d, members %jx, owner %u, refusal \"%s\"\n",
                last->serial, last->phase, last->epoch, last->layout.mode, last->layout.members,
                last->layout.renderers[0], last->refusal);
    for (const node *each = world.nodes; each < world.nodes + world.options.machines; each++)
        if (each->replica)
            print_error("%u: %s, stopped %ju, left %ju, at %ju.%ju, hears %jx, version %u\n",
                        each->number, describe_replica(each->replica).role, each->published.stopped,
                        each->published.left, each->published.position.epoch,
                        each->published.position.step, each->hears, each->version);
    (void)signal(SIGABRT, SIG_DFL);
    abort();
}

/* So that a failed invariant tells its seed. */
static void hear_abort(int signal_number) {
    (void)signal_number;
    give_up("the invariant above", __FILE__, __LINE__);
}

uint64_t below(uint64_t limit) {
    return rota_mix(chance += 0x9E3779B97F4A7C15) % limit;
}

uint64_t some_delay(void) {
    return 50000 + below(1 + (below(8) ? world.options.delay_ns / 8 : world.options.delay_ns));
}

void *grown(void *items, size_t count, size_t size) {
    if (count & (count - 1))
        return items;
    void *larger = realloc(items, 2 * (count + 1) * size);
    ensure(larger);
    return larger;
}

static bool is_sooner(const event *a, const event *b) {
    return a->time != b->time ? a->time < b->time : a->order < b->order;
}

static void push(event added) {
    heap = grown(heap, heap_count, sizeof *heap);
    size_t at = heap_count++;
    for (; at > 0 && is_sooner(&added, &heap[(at - 1) / 2]); at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = added;
}

static event pop(void) {
    event first = heap[0];
    event last = heap[--heap_count];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < heap_count; at = child) {
        child += child + 1 < heap_count && is_sooner(&heap[child + 1], &heap[child]);
        if (!is_sooner(&heap[child], &last))
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return first;
}

void schedule(uint64_t at_time, node *at, event_function *function, void *data) {
    push((event){rota_max(at_time, world.now), orders++, at ? at->life : 0, at, function, data});
}

void pass_time(uint64_t nanoseconds) {
    uint64_t until = world.now + nanoseconds;
    while (heap_count > 0 && heap->time <= until) {
        event next = pop();
        world.now = next.time;
        node *at = next.at && next.at->replica && next.at->life == next.life ? next.at : NULL;
        if (at && at->thaws_at > world.now) {
            schedule(at->thaws_at, at, next.function, next.data);
            continue;
        }
        next.function(at, next.data);
        if (at)
            after_event(at);
    }
    world.now = until;
}

bool pass_until(bool (*is_so)(void), uint64_t nanoseconds) {
    for (uint64_t until = world.now + nanoseconds; !is_so(); pass_time(MILLISECONDS(10)))
        if (world.now >= until)
            return false;
    return true;
}

void begin_world(world_options options) {
    memset(&world, 0, sizeof world);
    sigaction(SIGABRT, &(struct sigaction){.sa_handler = hear_abort}, NULL);
    world.options = options;
    world.now = MILLISECONDS(1000);
    chance = rota_mix(options.seed);
    world.history = grown(NULL, 0, sizeof *world.history);
    world.history[world.history_count++] = (history_node){0};
    world.inputs = grown(NULL, 0, sizeof *world.inputs);
    world.inputs[world.input_count++] = (tracked_input){0};
    world.versions = 1;
    begin_etcd();
    begin_disks();
    begin_lineage();
    begin_sessions();
    for (machine each = 0; each < options.machines; each++) {
        world.nodes[each].number = each;
        world.nodes[each].part_ns = MILLISECONDS(2);
        world.nodes[each].sync_ns = options.delay_ns;
        boot(&world.nodes[each]);
    }
}

void end_world(void) {
    for (machine each = 0; each < world.options.machines; each++)
        crash(&world.nodes[each]);
    forget_clients();
    while (heap_count > 0) {
        event next = pop();
        next.function(NULL, next.data);
    }
    end_etcd();
    end_disks();
    end_lineage();
    end_sessions();
    free(world.history);
    free(world.inputs);
}
