#include "placement/balance.h"

#include "base/checked.h"
#include "placement/timing.h"

#include <math.h>
#include <string.h>

#define WINDOW_NS MILLISECONDS(400)
#define CALM_NS MILLISECONDS(60000) /* after which earlier changes are forgiven */

/* A change must promise this much, for some windows in a row. */
#define WORTHWHILE 0.9
#define WORTH_OWNING 0.7

/* How hard a part is pulled towards the mean weight, against one measurement. */
#define PRIOR 0.02

enum {
    LEAST_FRAMES = 4,
    URGES = 2,
    FREE_CHANGES = 3, /* after which each doubles the wait for the next */
    FITTING_ROUNDS = 100
};

void begin_balancing(balancer *self, const machine *renderers, unsigned part_count,
                     machine_set members, uint64_t now) {
    if (memcmp(self->renderers, renderers, part_count) != 0) {
        self->changes = now - self->changed_at > CALM_NS ? 1 : self->changes + 1;
        self->changed_at = now;
    }
    memcpy(self->renderers, renderers, part_count);
    memset(self->sums, 0, sizeof self->sums);
    memset(self->probes, 0, sizeof self->probes);
    self->part_count = part_count;
    self->members = members;
    self->frames = self->urges = 0;
    self->window_began = now;
}

void note_probe(balancer *self, machine mirror, uint64_t nanoseconds) {
    self->probes[mirror] = (float)nanoseconds / 1000;
}

/* What a machine took for the parts that it kept shows how its speed has drifted, and that carries
 * over to what it once took for others. */
static void close_window_of(balancer *self, machine number) {
    float *row = self->costs[number];
    uint32_t parts = 0;
    double before = 0;
    double after = 0;
    for (unsigned part = 0; part < self->part_count; part++) {
        parts |= (uint32_t)(self->renderers[part] == number) << part;
        if ((parts & self->kept[number]) >> part & 1) {
            before += row[part];
            after += self->sums[part] / self->frames;
        }
    }
    for (unsigned part = 0; part < self->part_count; part++)
        if (parts >> part & 1)
            row[part] = (float)(self->sums[part] / self->frames);
        else if (before > 0)
            row[part] *= (float)(after / before);
        else if (!parts) /* nothing tells how a mirror drifts */
            row[part] = 0;
    self->kept[number] = parts;
}

typedef struct model {
    double slowness[MAX_MACHINES], weights[ROTA_MAX_PARTS];
    machine_set known;
} model;

static void fit_slowness(const balancer *self, model *fitted) {
    EACH_MACHINE (each, fitted->known) {
        double time = 0;
        double weight = 0;
        for (unsigned part = 0; part < self->part_count; part++) {
            time += self->costs[each][part];
            weight += self->costs[each][part] > 0 ? fitted->weights[part] : 0;
        }
        fitted->slowness[each] = time / weight;
    }
}

/* Returns their sum. */
static double fit_weights(const balancer *self, model *fitted) {
    double total = 0;
    for (unsigned part = 0; part < self->part_count; part++) {
        double sum = PRIOR;
        double count = PRIOR;
        EACH_MACHINE (each, fitted->known) {
            sum += self->costs[each][part] / fitted->slowness[each];
            count += self->costs[each][part] > 0;
        }
        total += fitted->weights[part] = sum / count;
    }
    return total;
}

static void fit(const balancer *self, model *fitted) {
    fitted->known = machines_in(self->renderers, self->part_count);
    for (unsigned part = 0; part < self->part_count; part++)
        fitted->weights[part] = 1;
    double total = 0;
    for (int round = 0; round < FITTING_ROUNDS; round++) {
        fit_slowness(self, fitted);
        total = fit_weights(self, fitted);
    }
    EACH_MACHINE (each, self->members & ~fitted->known)
        if (self->probes[each] > 0) {
            fitted->slowness[each] = self->probes[each] / total;
            fitted->known |= only(each);
        }
}

static double longest_share(const model *fitted, const machine *renderers, unsigned part_count) {
    double shares[MAX_MACHINES] = {0};
    double longest = 0;
    for (unsigned part = 0; part < part_count; part++) {
        machine number = renderers[part];
        longest = fmax(longest, shares[number] += fitted->slowness[number] * fitted->weights[part]);
    }
    return longest;
}

/* The best cut into contiguous runs: the owner's, which is not empty, and then by number. */
static void cut_into_runs(const model *fitted, machine owner, unsigned part_count,
                          machine *renderers) {
    machine order[MAX_MACHINES] = {owner};
    size_t count = 1;
    EACH_MACHINE (each, fitted->known & ~only(owner))
        order[count++] = each;
    double best[ROTA_MAX_PARTS + 1] = {INFINITY}; /* for the first so many parts */
    uint8_t begins[MAX_MACHINES][ROTA_MAX_PARTS + 1] = {0};
    for (unsigned end = 1; end <= part_count; end++)
        best[end] =
            (end > 1 ? best[end - 1] : 0) + fitted->slowness[owner] * fitted->weights[end - 1];
    for (size_t i = 1; i < count; i++)
        for (unsigned end = part_count; end > 0; end--) {
            double share = 0;
            begins[i][end] = (uint8_t)end;
            for (unsigned begin = end - 1; begin > 0; begin--) {
                share += fitted->slowness[order[i]] * fitted->weights[begin];
                if (fmax(share, best[begin]) < best[end]) {
                    best[end] = fmax(share, best[begin]);
                    begins[i][end] = (uint8_t)begin;
                }
            }
        }
    for (size_t i = count, end = part_count; i-- > 0; end = begins[i][end])
        memset(renderers + begins[i][end], order[i], end - begins[i][end]);
}

static bool find_better(const balancer *self, spec *better) {
    model fitted;
    fit(self, &fitted);
    machine fastest = self->renderers[0];
    EACH_MACHINE (each, machines_in(self->renderers, self->part_count))
        if (fitted.slowness[each] < fitted.slowness[fastest])
            fastest = each;
    bool moves_owner = fitted.slowness[fastest] < WORTH_OWNING * fitted.slowness[*self->renderers];
    *better = (spec){PER_PART, (uint8_t)self->part_count};
    cut_into_runs(&fitted, moves_owner ? fastest : self->renderers[0], self->part_count,
                  better->machines);
    return moves_owner ||
           longest_share(&fitted, better->machines, self->part_count) <
               WORTHWHILE * longest_share(&fitted, self->renderers, self->part_count);
}

bool note_costs(balancer *self, const uint32_t *microseconds, uint64_t now, spec *better) {
    for (unsigned part = 0; part < self->part_count; part++)
        self->sums[part] += fmax(microseconds[part], 1);
    if (++self->frames < LEAST_FRAMES || now - self->window_began < WINDOW_NS)
        return false;
    for (machine each = 0; each < MAX_MACHINES; each++)
        close_window_of(self, each);
    memset(self->sums, 0, sizeof self->sums);
    self->frames = 0;
    self->window_began = now;
    self->urges = better && find_better(self, better) ? self->urges + 1 : 0;
    uint64_t pause = self->changes <= FREE_CHANGES
                         ? 0
                         : MILLISECONDS(1000) << rota_min(self->changes - FREE_CHANGES, 5);
    return self->urges >= URGES && now - self->changed_at >= pause;
}
