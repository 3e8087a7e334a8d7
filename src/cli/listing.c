#include "cli/listing.h"

exit_code open_to_inspect(const char *path, rota_program **program) {
    rota_error error;
    rota_file file;
    if (rota_file_open(path, &file, &error) == ROTA_OK &&
        rota_program_from_file(&file, ROTA_TO_INSPECT, program, &error) == ROTA_OK)
        return EXIT_DONE;
    rota_error_prefix(&error, "%s", path);
    return report(EXIT_BAD_PROGRAM, &error);
}

void print_ports(const char *label, const rota_buffers *ports) {
    for (size_t i = 0; i < ports->count; i++) {
        if (label)
            printf("%-10s ", label);
        print_text(stdout, ports->items[i].port.name);
        fputs(": ", stdout);
        print_text(stdout, rota_port_text(&ports->items[i].port).text);
        putchar('\n');
    }
}

size_t port_lines(const rota_buffers *ports, size_t most) {
    return ports->count > most && ports->count - most > 3 ? most : ports->count;
}

void print_some_ports(const char *label, const rota_buffers *ports, size_t most) {
    size_t shown = port_lines(ports, most) < ports->count ? most - 1 : ports->count;
    print_ports(label, &(rota_buffers){ports->items, shown});
    if (shown < ports->count)
        printf("%-10s and %zu more\n", "", ports->count - shown);
}

rota_text memory_text(size_t bytes) {
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB"};
    double amount = (double)bytes;
    size_t unit = 0;
    for (; amount >= 1024 && unit < 4; unit++)
        amount /= 1024;
    rota_text words;
    snprintf(words.text, sizeof words.text, "%.*f %s", unit > 0, amount, units[unit]);
    return words;
}
