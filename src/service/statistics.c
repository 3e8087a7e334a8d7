#include "service/statistics.h"

#include "store/models.h"

static json_t *duration(uint64_t count, uint64_t nanoseconds) {
    return json_pack("{sI sI}", "count", (json_int_t)count, "ns", (json_int_t)nanoseconds);
}

/* Its steps are those of the whole program. */
static json_t *statistics_of(const model *of, const model_status *now, const char *name) {
    counters counted = get_counters(of, name);
    return json_pack(
        "{ss so sI sI sI s{so so}}", "name", name, "version",
        json_sprintf("%lld", (json_int_t)version_in(of->record)), "last_inference",
        (json_int_t)counted.last_ms, "inference_count", (json_int_t)counted.rows, "execution_count",
        (json_int_t)now->executor.steps, "inference_stats", "success",
        duration(counted.succeeded, counted.success_ns), "fail",
        duration(counted.failed + counted.rejected + counted.cancelled, counted.failure_ns));
}

json_t *describe_statistics(const service *in, const model *of, const char *name) {
    json_t *list = json_array();
    const model *each;
    TAILQ_FOREACH(each, &in->models, link) {
        if (of && each != of)
            continue;
        model_status now;
        get_model_status(each, &now);
        if (of)
            json_array_append_new(list, statistics_of(each, &now, name));
        for (size_t i = 0; !of && each->deployment && i < count_models(each->record); i++)
            json_array_append_new(list,
                                  statistics_of(each, &now, model_at(each->record, each->name, i)));
    }
    return json_pack("{so}", "model_stats", list);
}
