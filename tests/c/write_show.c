/* write_show PATH ROWS: a writer for tests/python/test_show.py. For each number on its input it
 * shows that many frames. It prints the latest sequence whenever it is ready for another. */
#include "show_frames.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

int main(int count, char **arguments) {
    if (count != 3)
        return 2;
    test_outputs outputs;
    describe_outputs(&outputs, strtol(arguments[2], NULL, 10));
    rota_show_writer *writer;
    rota_error error;
    if (rota_show_writer_create(arguments[1], &outputs.all, &writer, &error) != ROTA_OK) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    char line[32];
    for (uint64_t shown = 0; printf("%" PRIu64 "\n", shown) > 0 && fflush(stdout) == 0 &&
                             fgets(line, sizeof line, stdin);)
        for (long left = strtol(line, NULL, 10); left > 0; left--)
            show_frame(writer, &outputs, ++shown);
    rota_show_writer_destroy(writer);
    return 0;
}
