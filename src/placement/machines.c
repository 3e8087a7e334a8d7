#include "placement/machines.h"

#include "base/error.h"

#include <ctype.h>
#include <string.h>

rota_status check_machine_name(const char *name, rota_error *error) {
    size_t length = 0;
    while (isalnum((unsigned char)name[length]) || (name[length] && strchr("._-", name[length])))
        length++;
    if (name[length] || length > MAX_MACHINE_NAME || !isalnum((unsigned char)*name) ||
        strspn(name, "0123456789") == length || strcmp(name, "auto") == 0)
        return rota_fail(error, ROTA_INVALID,
                         "\"%.100s\" cannot be a name: use 1 to %d letters, digits, dots, dashes "
                         "and underscores, a letter or digit first, and neither a number nor "
                         "\"auto\"",
                         name, MAX_MACHINE_NAME);
    return ROTA_OK;
}
