#include "worker/sandbox.h"

#include "base/checked.h"
#include "base/error.h"

#include <rota/resident.h>

#include <errno.h>
#include <fcntl.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

/* None of these makes a descriptor, or reaches another process. */
static const int harmless[] = {
    SCMP_SYS(futex),
    SCMP_SYS(read),
    SCMP_SYS(write),
    SCMP_SYS(writev),
    SCMP_SYS(pread64),
    SCMP_SYS(close),
    SCMP_SYS(fstat),
    SCMP_SYS(recvmsg),
    SCMP_SYS(sendmsg),
    SCMP_SYS(brk),
    SCMP_SYS(munmap),
    SCMP_SYS(mremap),
    SCMP_SYS(mprotect),
    SCMP_SYS(clock_gettime),
    SCMP_SYS(clock_getres),
    SCMP_SYS(clock_nanosleep),
    SCMP_SYS(nanosleep),
    SCMP_SYS(gettimeofday),
    SCMP_SYS(time),
    SCMP_SYS(getrusage),
    SCMP_SYS(getrandom),
    SCMP_SYS(getpid),
    SCMP_SYS(gettid),
    SCMP_SYS(getcpu),
    SCMP_SYS(sysinfo),
    SCMP_SYS(sched_yield),
    SCMP_SYS(sched_getaffinity),
    SCMP_SYS(rseq),
    SCMP_SYS(set_robust_list),
    SCMP_SYS(rt_sigaction),
    SCMP_SYS(rt_sigprocmask),
    SCMP_SYS(rt_sigreturn),
    SCMP_SYS(sigaltstack),
    SCMP_SYS(restart_syscall),
    SCMP_SYS(pause),
    SCMP_SYS(poll),
    SCMP_SYS(ppoll),
    SCMP_SYS(pselect6),
    SCMP_SYS(exit),
    SCMP_SYS(exit_group),
};

#define IS(index, value) SCMP_CMP(index, SCMP_CMP_EQ, (scmp_datum_t)(value))
#define HAS(index, mask, value) SCMP_CMP(index, SCMP_CMP_MASKED_EQ, mask, value)
#define ALLOW(call, ...)                                                                           \
    {                                                                                              \
        SCMP_ACT_ALLOW, SCMP_SYS(call), {                                                          \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }

typedef struct rule {
    uint32_t action;
    int call;
    struct scmp_arg_cmp conditions[2];
} rule;

static rota_status install(uint32_t otherwise, const int *allowed, size_t allowed_count,
                           const rule *rules, size_t rule_count, rota_error *error) {
    scmp_filter_ctx filter = seccomp_init(otherwise);
    if (!filter)
        return rota_fail_memory(error);
    errno = 0;
    int outcome = seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1);
    for (size_t i = 0; outcome == 0 && i < allowed_count; i++)
        outcome = seccomp_rule_add(filter, SCMP_ACT_ALLOW, allowed[i], 0);
    for (const rule *each = rules; outcome == 0 && each < rules + rule_count; each++) {
        unsigned count = (each->conditions[0].op != 0) + (each->conditions[1].op != 0);
        outcome = seccomp_rule_add_array(filter, each->action, each->call, count, each->conditions);
    }
    if (outcome == 0)
        outcome = seccomp_load(filter);
    seccomp_release(filter);
    errno = errno == ENOMEM ? ENOMEM : -outcome; /* libseccomp often calls that EFAULT */
    return outcome == 0 ? ROTA_OK : rota_fail_errno(error, "cannot close the worker's sandbox");
}

static rota_status allow_only_computing(rota_error *error) {
    const rule rules[] = {
        /* Shared anonymous memory and memory that grows down would escape the memory limit. */
        ALLOW(mmap, HAS(3, MAP_TYPE | MAP_GROWSDOWN, MAP_PRIVATE)),
        ALLOW(mmap, HAS(3, MAP_TYPE | MAP_ANONYMOUS, MAP_SHARED)),
        /* The higher kinds of advice act on pages that others use. */
        ALLOW(madvise, SCMP_CMP(2, SCMP_CMP_LE, MADV_DODUMP)),
        ALLOW(clone, HAS(0, CLONE_THREAD, CLONE_THREAD)),
        {SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(clone3)}, /* its flags cannot be seen from here */
        ALLOW(tgkill, IS(0, getpid())),
        ALLOW(kill, IS(0, getpid())),
        ALLOW(prlimit64, IS(0, 0), IS(2, 0)),
        ALLOW(prctl, IS(0, PR_SET_NAME)),
        /* For loading. An "error" of 0 skips the call, which then seems to give descriptor 0. */
        {SCMP_ACT_ERRNO(0), SCMP_SYS(openat), {HAS(2, UINT32_MAX, O_RDONLY | O_CLOEXEC)}},
        ALLOW(newfstatat, HAS(0, UINT32_MAX, 0), HAS(3, UINT32_MAX, AT_EMPTY_PATH)),
        ALLOW(prctl, IS(0, PR_SET_NO_NEW_PRIVS)),
        ALLOW(seccomp, IS(0, SECCOMP_SET_MODE_FILTER), IS(1, SECCOMP_FILTER_FLAG_TSYNC)),
        ALLOW(seccomp, IS(0, SECCOMP_SET_MODE_FILTER),
              IS(1, SECCOMP_FILTER_FLAG_TSYNC | SECCOMP_FILTER_FLAG_TSYNC_ESRCH)),
    };
    return install(SCMP_ACT_ERRNO(EPERM), harmless, ROTA_COUNT(harmless), rules, ROTA_COUNT(rules),
                   error);
}

rota_status sandbox_close(uint32_t *flags, rota_error *error) {
    prctl(PR_SET_NO_NEW_PRIVS, 1UL, 0UL, 0UL, 0UL);
    *flags = ROTA_SANDBOX_SECCOMP | (landlock_deny_all() ? ROTA_SANDBOX_LANDLOCK : 0);
    return allow_only_computing(error);
}

rota_status sandbox_end_loading(rota_error *error) {
    const rule rules[] = {
        {SCMP_ACT_ERRNO(EPERM), SCMP_SYS(openat)},
        {SCMP_ACT_ERRNO(EPERM), SCMP_SYS(newfstatat)},
        {SCMP_ACT_ERRNO(EPERM), SCMP_SYS(seccomp)},
    };
    return install(SCMP_ACT_ALLOW, NULL, 0, rules, ROTA_COUNT(rules), error);
}

#define DENY(call, ...)                                                                            \
    {                                                                                              \
        SCMP_ACT_ERRNO(EPERM), SCMP_SYS(call), {                                                   \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }
#define IS_NOT(index, value) SCMP_CMP(index, SCMP_CMP_NE, (scmp_datum_t)(value))

/* Nobody can list what every driver needs, so these two say what none does. */
rota_status sandbox_open_for_device(const char *cache, uint32_t *flags, rota_error *error) {
    prctl(PR_SET_NO_NEW_PRIVS, 1UL, 0UL, 0UL, 0UL);
    *flags = ROTA_SANDBOX_SECCOMP | ROTA_SANDBOX_WIDE |
             (landlock_allow_drivers(cache) ? ROTA_SANDBOX_LANDLOCK : 0);
    const rule rules[] = {
        DENY(socket, IS_NOT(0, AF_UNIX)),
        DENY(connect),
        DENY(io_uring_setup),
        DENY(ptrace),
        DENY(process_vm_readv),
        DENY(process_vm_writev),
        DENY(pidfd_open),
        DENY(pidfd_send_signal),
        DENY(kill, IS_NOT(0, getpid())),
        DENY(tgkill, IS_NOT(0, getpid())),
        DENY(tkill),
        DENY(rt_sigqueueinfo),
        DENY(rt_tgsigqueueinfo),
        DENY(prlimit64, IS_NOT(0, 0)),
        DENY(prctl, HAS(0, UINT32_MAX, PR_SET_PDEATHSIG)),
        DENY(setsid),
        DENY(setpgid),
        DENY(setns),
        DENY(unshare),
        DENY(mount),
        DENY(bpf),
        DENY(perf_event_open),
        DENY(keyctl),
        DENY(shmat),
        DENY(truncate),
    };
    return install(SCMP_ACT_ALLOW, NULL, 0, rules, ROTA_COUNT(rules), error);
}

rota_status sandbox_close_for_device(bool runs_here, uint32_t *flags, rota_error *error) {
    if (runs_here) {
        *flags &= ~(uint32_t)ROTA_SANDBOX_WIDE;
        ROTA_TRY(allow_only_computing(error));
        return sandbox_end_loading(error);
    }
    const rule rules[] = {
        DENY(socket),
        DENY(execve),
        DENY(execveat),
        DENY(fork),
        DENY(vfork),
        DENY(clone, HAS(0, CLONE_THREAD, 0)),
        {SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(clone3)},
    };
    return install(SCMP_ACT_ALLOW, NULL, 0, rules, ROTA_COUNT(rules), error);
}
