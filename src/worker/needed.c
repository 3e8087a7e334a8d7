#include "worker/needed.h"

#include "base/checked.h"
#include "base/dynamic.h"
#include "base/error.h"

#include <elf.h>
#include <execinfo.h>
#include <string.h>

/* Copies out what lies at `offset`, if that is within the object. */
static bool read_at(rota_bytes object, size_t offset, void *to, size_t size) {
    bool is_within = rota_within(offset, size, object.size);
    if (is_within)
        memcpy(to, object.data + offset, size);
    return is_within;
}

static bool read_section(rota_bytes object, const Elf64_Ehdr *header, size_t index,
                         Elf64_Shdr *section) {
    return read_at(object, rota_add_capped(header->e_shoff, index * sizeof *section), section,
                   sizeof *section) &&
           (section->sh_type == SHT_NOBITS ||
            rota_within(section->sh_offset, section->sh_size, object.size));
}

static rota_status refuse_damage(rota_error *error) {
    return rota_fail(error, ROTA_BAD_PROGRAM, "the kernels' library is damaged");
}

static rota_status open_named(rota_bytes names, size_t offset, rota_error *error) {
    if (offset >= names.size || !memchr(names.data + offset, '\0', names.size - offset))
        return refuse_damage(error);
    const char *name = names.data + offset;
    if (strpbrk(name, "/$"))
        return rota_fail(error, ROTA_UNSUPPORTED,
                         "the kernels need %s, but a worker opens only the system's libraries",
                         name);
    ROTA_TRY_IN(rota_dynamic_open(name, 0, &(void *){0}, error), error, "cannot load the kernels");
    return ROTA_OK;
}

/* The C library opens its unwinder at the first use of these, when the sandbox would refuse it. */
static void open_unwinder_if_named(rota_bytes names) {
    static const char *const users[] = {"pthread_exit", "pthread_cancel", "thrd_exit", "backtrace"};
    for (size_t i = 0; i < ROTA_COUNT(users); i++)
        if (memmem(names.data, names.size, users[i], strlen(users[i]) + 1)) {
            backtrace(&(void *){0}, 1);
            return;
        }
}

rota_status open_needed_libraries(rota_bytes object, rota_error *error) {
    Elf64_Ehdr header;
    if (!read_at(object, 0, &header, sizeof header))
        return refuse_damage(error);
    for (size_t i = 0; i < header.e_shnum; i++) {
        Elf64_Shdr section;
        Elf64_Shdr names;
        if (!read_section(object, &header, i, &section))
            return refuse_damage(error);
        if (section.sh_type != SHT_DYNAMIC)
            continue;
        if (!read_section(object, &header, section.sh_link, &names) || names.sh_type != SHT_STRTAB)
            return refuse_damage(error);
        rota_bytes text = {object.data + names.sh_offset, names.sh_size};
        open_unwinder_if_named(text);
        Elf64_Dyn entry;
        for (size_t at = 0; at < section.sh_size; at += sizeof entry)
            if (read_at(object, section.sh_offset + at, &entry, sizeof entry) &&
                entry.d_tag == DT_NEEDED)
                ROTA_TRY(open_named(text, entry.d_un.d_val, error));
    }
    return ROTA_OK;
}
