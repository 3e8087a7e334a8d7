#include "worker/filter.h"

#include "base/checked.h"
#include "base/error.h"

#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/syscall.h>
#include <unistd.h>

#if defined(__x86_64__)
#define OWN_ARCHITECTURE AUDIT_ARCH_X86_64
#elif defined(__AARCH64EL__)
#define OWN_ARCHITECTURE AUDIT_ARCH_AARCH64
#else
#error "The sandbox knows only x86-64 and AArch64."
#endif

enum {
    FIRST_X32_CALL = 0x40000000, /* x32 passes for x86-64, with numbers of its own */
    FRAME_LENGTH = 7,
    LONGEST_RULE = 15,
    MOST_RULES = 100
};

typedef struct filter {
    unsigned short length;
    struct sock_filter code[FRAME_LENGTH + MOST_RULES * LONGEST_RULE];
} filter;

static void emit(filter *self, uint16_t operation, uint32_t operand) {
    self->code[self->length++] = (struct sock_filter){operation, .k = operand};
}

static void emit_load(filter *self, size_t offset) {
    emit(self, BPF_LD | BPF_W | BPF_ABS, (uint32_t)offset);
}

static void emit_condition(filter *self, filter_condition wanted) {
    size_t offset = offsetof(struct seccomp_data, args) + wanted.argument * sizeof(uint64_t);
    for (unsigned shift = 0; shift < 64; shift += 32) {
        if ((uint32_t)(wanted.mask >> shift) == 0)
            continue;
        emit_load(self, offset + shift / 8);
        emit(self, BPF_ALU | BPF_AND | BPF_K, (uint32_t)(wanted.mask >> shift));
        emit(self, BPF_JMP | BPF_JEQ | BPF_K, (uint32_t)(wanted.value >> shift));
    }
}

/* Every comparison from `first` on skips the action if it fails. */
static void emit_action(filter *self, size_t first, uint32_t action) {
    for (size_t at = first; at < self->length; at++)
        if (BPF_CLASS(self->code[at].code) == BPF_JMP)
            self->code[at].jf = (uint8_t)(self->length - at);
    emit(self, BPF_RET | BPF_K, action);
}

static void emit_rule(filter *self, const filter_rule *rule) {
    size_t first = self->length;
    emit_load(self, offsetof(struct seccomp_data, nr));
    emit(self, BPF_JMP | BPF_JEQ | BPF_K, rule->call);
    for (size_t i = 0; i < ROTA_COUNT(rule->conditions); i++)
        emit_condition(self, rule->conditions[i]);
    emit_action(self, first, rule->action);
}

rota_status install_filter(const filter_rule *rules, size_t count, uint32_t otherwise,
                           rota_error *error) {
    if (count > MOST_RULES)
        return rota_fail(error, ROTA_LIMIT, "the sandbox has over %d rules", MOST_RULES);
    filter self = {
        FRAME_LENGTH - 1,
        {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, arch)),
         BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, OWN_ARCHITECTURE, 1, 0),
         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
         BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
         BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, FIRST_X32_CALL, 0, 1),
         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)},
    };
    for (size_t i = 0; i < count; i++)
        emit_rule(&self, &rules[i]);
    emit(&self, BPF_RET | BPF_K, otherwise);
    if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC,
                &(struct sock_fprog){self.length, self.code}) != 0)
        return rota_fail_errno(error, "cannot close the worker's sandbox");
    return ROTA_OK;
}
