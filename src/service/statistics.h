/* Triton's statistics, for any transport. */
#ifndef ROTA_SERVICE_STATISTICS_H
#define ROTA_SERVICE_STATISTICS_H

#include "service/service.h"

/* {"model_stats": [...]}, of the model `name` that `of` serves, or if both are null of all that are
 * loaded. The caller owns it, and it is null if memory has run out. For the event loop. */
json_t *describe_statistics(const service *in, const model *of, const char *name);

#endif
