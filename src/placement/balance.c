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
#define URGENT 0.5 /* it need not wait its turn */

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
    memset(self->span_sums, 0, sizeof self->span_sums);
    memset(self->probes, 0, sizeof self->probes);
    self->part_count = part_count;
    self->members = members;
    self->frames = self->urges = 0;
    self->window_began = now;
}

void note_probe(balancer *self, machine mirror, uint64_t render_ns, uint64_t transfer_ns) {
    self->probes[mirror] = (float)render_ns / 1000;
    self->overheads[mirror] = (float)transfer_ns / 1000;
}

/* What a machine took for the parts that it kept shows how its speed has drifted, and that carries
 * over to what it once took for others. */
static void close_window_of(balancer *self, machine number) {
    float *row = self->costs[number];
    uint32_t parts = 0;
    double before = 0;
    double after = 0;
    double overhead = 0;
    for (unsigned part = 0; part < self->part_count; part++) {
        parts |= (uint32_t)(self->renderers[part] == number) << part;
        overhead += parts >> part & 1 ? self->span_sums[part] - self->sums[part] : 0;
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
    if (parts)
        self->overheads[number] = (float)fmax(overhead / self->frames, 0);
}

typedef struct model {
    double slowness[MAX_MACHINES], weights[ROTA_MAX_PARTS];
    double whole; /* the sum of the weights */
    const float *overheads;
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

static void fit_weights(const balancer *self, model *fitted) {
    fitted->whole = 0;
    for (unsigned part = 0; part < self->part_count; part++) {
        double sum = PRIOR;
        double count = PRIOR;
        EACH_MACHINE (each, fitted->known) {
            sum += self->costs[each][part] / fitted->slowness[each];
            count += self->costs[each][part] > 0;
        }
        fitted->whole += fitted->weights[part] = sum / count;
    }
}

static void fit(const balancer *self, model *fitted) {
    fitted->known = machines_in(self->renderers, self->part_count);
    for (unsigned part = 0; part < self->part_count; part++)
        fitted->weights[part] = 1;
    fitted->overheads = self->overheads;
    for (int round = 0; round < FITTING_ROUNDS; round++) {
        fit_slowness(self, fitted);
        fit_weights(self, fitted);
    }
    EACH_MACHINE (each, self->members & ~fitted->known)
        if (self->probes[each] > 0) {
            fitted->slowness[each] = self->probes[each] / fitted->whole;
            fitted->known |= only(each);
        }
}

static double time_for(const model *fitted, machine number, double weight) {
    return fitted->overheads[number] + fitted->slowness[number] * weight;
}

static double longest_share(const model *fitted, const machine *renderers, unsigned part_count) {
    double shares[MAX_MACHINES] = {0};
    double longest = 0;
    for (unsigned part = 0; part < part_count; part++) {
        machine number = renderers[part];
        longest = fmax(longest, time_for(fitted, number, shares[number] += fitted->weights[part]));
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
    double best[ROTA_MAX_PARTS + 1] = {fitted->overheads[owner]}; /* for the first so many parts */
    uint8_t begins[MAX_MACHINES][ROTA_MAX_PARTS + 1] = {0};
    for (unsigned end = 1; end <= part_count; end++)
        best[end] = best[end - 1] + fitted->slowness[owner] * fitted->weights[end - 1];
    for (size_t i = 1; i < count; i++)
        for (unsigned end = part_count; end > 0; end--) {
            double share = fitted->overheads[order[i]];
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

/* Returns the time of a frame with `better`, as a share of the present one's. */
static double find_better(const balancer *self, spec *better) {
    model fitted;
    fit(self, &fitted);
    machine fastest = self->renderers[0];
    EACH_MACHINE (each, machines_in(self->renderers, self->part_count))
        if (time_for(&fitted, each, fitted.whole) < time_for(&fitted, fastest, fitted.whole))
            fastest = each;
    bool moves_owner = time_for(&fitted, fastest, fitted.whole) <
                       WORTH_OWNING * time_for(&fitted, *self->renderers, fitted.whole);
    *better = (spec){PER_PART, (uint8_t)self->part_count};
    cut_into_runs(&fitted, moves_owner ? fastest : self->renderers[0], self->part_count,
                  better->machines);
    double share = longest_share(&fitted, better->machines, self->part_count) /
                   longest_share(&fitted, self->renderers, self->part_count);
    return moves_owner ? fmin(share, WORTHWHILE) : share;
}

bool note_costs(balancer *self, const uint32_t *costs, const uint32_t *spans, uint64_t now,
                spec *better) {
    for (unsigned part = 0; part < self->part_count; part++) {
        self->sums[part] += fmax(costs[part], 1);
        self->span_sums[part] += spans ? spans[part] : 0;
    }
    if (++self->frames < LEAST_FRAMES || now - self->window_began < WINDOW_NS)
        return false;
    for (machine each = 0; each < MAX_MACHINES; each++)
        close_window_of(self, each);
    memset(self->sums, 0, sizeof self->sums);
    memset(self->span_sums, 0, sizeof self->span_sums);
    self->frames = 0;
    self->window_began = now;
    double share = better ? find_better(self, better) : 1;
    self->urges = share <= WORTHWHILE ? self->urges + 1 : 0;
    uint64_t pause = self->changes <= FREE_CHANGES || share <= URGENT
                         ? 0
                         : MILLISECONDS(1000) << rota_min(self->changes - FREE_CHANGES, 5);
    return self->urges >= URGES && now - self->changed_at >= pause;
}
