#include "formats/port_names.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int compare(const void *left, const void *right) {
    const port_name *a = left;
    const port_name *b = right;
    int order = strcmp(a->text, b->text);
    return order ? order : (a->index > b->index) - (a->index < b->index);
}

port_names sort_names_in_place(port_name *names, size_t count) {
    if (count > 1)
        qsort(names, count, sizeof *names, compare);
    return (port_names){names, count};
}

port_names sort_port_names(const rota_buffers *ports, port_name *room) {
    for (size_t i = 0; i < ports->count; i++)
        room[i] = (port_name){ports->items[i].port.name, i};
    return sort_names_in_place(room, ports->count);
}

static int compare_start(const char *text, const char *name, size_t length, char next) {
    int order = strncmp(text, name, length);
    return order ? order : (unsigned char)text[length] - (unsigned char)next;
}

/* The first port whose name starts with these bytes and then `next`. */
static size_t search(port_names names, const char *name, size_t length, char next) {
    size_t low = 0;
    for (size_t high = names.count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (compare_start(names.sorted[middle].text, name, length, next) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    bool is_found =
        low < names.count && compare_start(names.sorted[low].text, name, length, next) == 0;
    return is_found ? names.sorted[low].index : NO_PORT;
}

size_t find_port_name(port_names names, const char *name, size_t length) {
    return search(names, name, length, '\0');
}

bool is_port_branch(port_names names, const char *name) {
    return search(names, name, strlen(name), '.') != NO_PORT;
}

rota_text list_port_names(const rota_buffers *ports) {
    rota_text list = {"none"};
    for (size_t i = 0, used = 0; i < ports->count; i++, used = strlen(list.text)) {
        const char *name = ports->items[i].port.name;
        bool fits = used + strlen(name) + 8 < sizeof list.text;
        snprintf(list.text + used, sizeof list.text - used, "%s%s", i ? ", " : "",
                 fits ? name : "...");
        if (!fits)
            break;
    }
    return list;
}
