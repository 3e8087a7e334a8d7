#include "store/synced.h"

#include "base/checked.h"

#include <fcntl.h>
#include <unistd.h>

static store_path path_of(const synced_count *self) {
    return path_in_store(self->store, "synced", self->id);
}

uint64_t read_synced_count(const synced_count *self) {
    uint64_t words[2] = {0};
    int fd = open(path_of(self).text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return 0;
    bool is_whole = read(fd, words, sizeof words) == sizeof words;
    close(fd);
    return is_whole && words[1] == rota_mix(words[0]) ? words[0] : 0;
}

void write_synced_count(synced_count *self, uint64_t count) {
    uint64_t words[2] = {count, rota_mix(count)};
    if (self->fd < 0)
        self->fd = open(path_of(self).text, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (self->fd >= 0 && pwrite(self->fd, words, sizeof words, 0) != sizeof words)
        close_synced_count(self, true);
}

void close_synced_count(synced_count *self, bool has_log) {
    if (self->fd < 0)
        return;
    close(self->fd);
    self->fd = -1;
    if (!has_log)
        unlink(path_of(self).text);
}
