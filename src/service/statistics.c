#include "service/statistics.h"

#include "base/checked.h"
#include "store/models.h"

static json_t *duration(uint64_t count, uint64_t nanoseconds) {
    return json_pack("{sI sI}", "count", (json_int_t)count, "ns",
                     (json_int_t)rota_min(nanoseconds, INT64_MAX));
}

static json_t *describe_requests(const counters *counted) {
    uint64_t count = counted->succeeded;
    return json_pack(
        "{so so so so so so so so}", "success", duration(count, counted->latency.sum_ns), "fail",
        duration(counted->failed + counted->rejected + counted->cancelled, counted->failure_ns),
        "queue", duration(count, counted->queue.sum_ns), "compute_input",
        duration(count, counted->decode_ns), "compute_infer",
        duration(count, counted->compute.sum_ns), "compute_output",
        duration(count, counted->encode_ns), "cache_hit", duration(0, 0), "cache_miss",
        duration(0, 0));
}

static json_t *describe_batches(const model_counts *counts) {
    json_t *list = json_array();
    for (size_t rows = 1; counts && rows < counts->batch_room; rows++) {
        const batch_counters *each = &counts->batches[rows];
        if (each->steps > 0)
            json_array_append_new(
                list, json_pack("{sI so so so}", "batch_size", (json_int_t)rows, "compute_input",
                                duration(each->steps, each->decode_ns), "compute_infer",
                                duration(each->steps, each->compute_ns), "compute_output",
                                duration(each->steps, each->encode_ns)));
    }
    return list;
}

static json_t *statistics_of(const model *of, const char *name) {
    counters counted = get_counters(of, name);
    return json_pack("{ss so sI sI sI so s{} so s[]}", "name", name, "version",
                     json_sprintf("%lld", (json_int_t)version_in(of->record)), "last_inference",
                     (json_int_t)counted.last_ms, "inference_count", (json_int_t)counted.rows,
                     "execution_count", (json_int_t)counted.steps, "inference_stats",
                     describe_requests(&counted), "response_stats", "batch_stats",
                     describe_batches(find_counts(of, name)), "memory_usage");
}

json_t *describe_statistics(const service *in, const model *of, const char *name) {
    if (of)
        return json_pack("{s[o]}", "model_stats", statistics_of(of, name));
    json_t *list = json_array();
    const model *each;
    TAILQ_FOREACH(each, &in->models, link) {
        for (size_t i = 0; each->deployment && i < count_models(each->record); i++)
            json_array_append_new(list, statistics_of(each, model_at(each->record, each->name, i)));
    }
    return json_pack("{so}", "model_stats", list);
}
