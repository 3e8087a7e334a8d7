/* Sessions as bytes, in the order of their ids. Each is a byte for its id's size, a byte of flags,
 * the id, and unless it has ended the state. */
#include "base/checked.h"
#include "base/error.h"
#include "state/sessions.h"

#include <stdlib.h>
#include <string.h>

enum {
    HEAD_BYTES = 2,
    IS_TEXT = 1,
    HAS_ENDED = 2
};

size_t encoded_sessions_size(size_t count, size_t state_size) {
    return rota_mul_capped(count, rota_add_capped(HEAD_BYTES + MAX_SESSION_ID, state_size));
}

static int compare_sessions(const void *a, const void *b) {
    return compare_session_ids(&(*(const session *const *)a)->id,
                               &(*(const session *const *)b)->id);
}

static char *encode_session(const session *each, size_t state_size, char *to) {
    *to++ = (char)each->id.size;
    *to++ = (char)((each->id.is_text ? IS_TEXT : 0) | (each->state ? 0 : HAS_ENDED));
    to = mempcpy(to, each->id.bytes, each->id.size);
    return each->state ? mempcpy(to, each->state->data, state_size) : to;
}

blob *encode_sessions(const session_table *self, size_t state_size) {
    const session **sorted = calloc(self->count + 1, sizeof *sorted);
    if (!sorted)
        return NULL;
    size_t count = 0, size = 0;
    const session *each;
    TAILQ_FOREACH(each, &self->all, link) {
        sorted[count++] = each;
        size += HEAD_BYTES + each->id.size + (each->state ? state_size : 0);
    }
    qsort(sorted, count, sizeof *sorted, compare_sessions);
    blob *made = new_blob(size);
    char *to = made ? made->data : NULL;
    for (size_t i = 0; made && i < count; i++)
        to = encode_session(sorted[i], state_size, to);
    free(sorted);
    return made;
}

static const char *take(rota_bytes *rest, size_t size) {
    if (size > rest->size)
        return NULL;
    *rest = (rota_bytes){rest->data + size, rest->size - size};
    return rest->data - size;
}

static bool take_id(rota_bytes *rest, session_id *id, bool *has_ended) {
    const uint8_t *head = (const uint8_t *)take(rest, HEAD_BYTES);
    const char *bytes = head && head[0] <= MAX_SESSION_ID ? take(rest, head[0]) : NULL;
    if (!bytes || head[1] > (IS_TEXT | HAS_ENDED))
        return false;
    *id = (session_id){head[0], head[1] & IS_TEXT};
    memcpy(id->bytes, bytes, id->size);
    *has_ended = head[1] & HAS_ENDED;
    return is_valid_session_id(id);
}

rota_status decode_sessions(session_table *self, rota_bytes bytes, size_t state_size,
                            bool are_changes, uint64_t now, rota_error *error) {
    for (session_id last = {0}, id; bytes.size > 0; last = id) {
        bool has_ended;
        const char *data = NULL;
        if (!take_id(&bytes, &id, &has_ended) || compare_session_ids(&last, &id) >= 0 ||
            (has_ended ? !are_changes : !(data = take(&bytes, state_size))))
            return rota_fail(error, ROTA_INVALID, "the list of sessions is damaged");
        blob *state = data ? copy_to_blob(data, state_size) : NULL;
        bool is_kept = (state || !data) && put_session(self, &id, state, now);
        release_blob(state);
        if (!is_kept)
            return rota_fail_memory(error);
    }
    return ROTA_OK;
}
