/* Parameters or pieces of state, as the reply of a job. */
#ifndef ROTA_SERVICE_NAMED_TENSORS_H
#define ROTA_SERVICE_NAMED_TENSORS_H

#include "formats/tensor_file.h"
#include "service/jobs.h"

/* Moves those that the job names to the front, and lowers `*count`. With no name, that is all of
 * them. `group` is "params" or "state". Fails with ROTA_INVALID if there is none. */
rota_status choose_tensors(const job *asked, const char *group, rota_named_tensor *tensors,
                           size_t *count, rota_error *error);

/* In the job's form, which is not a snapshot. A list needs none of their data. Fails as
 * `write_tensor_bytes` does. */
rota_status reply_with_tensors(job *asked, const rota_named_tensor *tensors, size_t count,
                               rota_error *error);

/* Whether the job's bytes are for `read_given_tensors`, rather than a snapshot. */
bool has_given_tensors(const job *asked);

/* Fails as `read_tensor_value` does. Free the set even then. */
rota_status read_given_tensors(const job *asked, tensor_set *set, rota_error *error);

#endif
