/* Quick ways through a JSON list of numbers, which is nearly all of a request. Each begins at an
 * item, takes whole items with their commas, and stops at the first that it is not sure of, or near
 * `end`. The general readers take that one. Each returns how many it took. Any thread. */
#ifndef ROTA_FORMATS_NUMBER_RUNS_H
#define ROTA_FORMATS_NUMBER_RUNS_H

#include <stddef.h>

/* Checks their syntax. */
size_t skip_number_run(const char **at, const char *end);

/* Of a list whose syntax has been checked. Each is rounded to the nearest. */
size_t read_f32_run(const char **at, const char *end, char *to, size_t most);

#endif
