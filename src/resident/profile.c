/* The host's side of a version's profile. */
#include "resident/resident.h"

rota_profile_source rota_profile_open(rota_resident *self, rota_deadline until) {
    pthread_mutex_lock(&self->lock);
    rota_resident_version *version = self->version;
    atomic_fetch_add(&version->references, 1);
    pthread_mutex_unlock(&self->lock);
    rota_profile_words *words = rota_profile_in(version->annex.data, &version->layout);
    __atomic_store_n(&words->wanted_until, until, __ATOMIC_RELAXED);
    return (rota_profile_source){version->program, version};
}

uint64_t rota_profile_read(rota_profile_source source, rota_step_time *times) {
    const rota_profile_words *words =
        rota_profile_in(source.version->annex.data, &source.version->layout);
    for (size_t i = 0; i < source.program->step_count; i++)
        times[i] = (rota_step_time){ROTA_READ(words->steps[i].nanoseconds, RELAXED),
                                    ROTA_READ(words->steps[i].runs, RELAXED)};
    return ROTA_READ(words->tasks, RELAXED);
}

void rota_profile_close(rota_profile_source source) {
    rota_version_close(source.version);
}
