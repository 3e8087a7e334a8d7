/* The floating-point mode that XLA's kernels assume: round to nearest, denormals flushed to zero,
 * no traps. */
#ifndef ROTA_BASE_FLOAT_MODE_H
#define ROTA_BASE_FLOAT_MODE_H

#include <stdint.h>

typedef uint64_t rota_float_mode;

#if defined(__x86_64__)

static inline rota_float_mode rota_float_mode_get(void) {
    uint32_t mode;
    __asm__ volatile("stmxcsr %0" : "=m"(mode) : : "memory");
    return mode;
}

static inline void rota_float_mode_set(rota_float_mode mode) {
    uint32_t word = (uint32_t)mode;
    __asm__ volatile("ldmxcsr %0" : : "m"(word) : "memory");
}

/* Changing the sticky exception flags is slow, so they are carried over. */
static inline rota_float_mode rota_float_mode_for_kernels(rota_float_mode now) {
    enum {
        STICKY_FLAGS = 0x3F,
        DENORMALS_ARE_ZERO = 0x40,
        NO_TRAPS = 0x1F80,
        FLUSH = 0x8000
    };
    return (now & STICKY_FLAGS) | DENORMALS_ARE_ZERO | NO_TRAPS | FLUSH;
}

#elif defined(__aarch64__)

static inline rota_float_mode rota_float_mode_get(void) {
    rota_float_mode mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode) : : "memory");
    return mode;
}

static inline void rota_float_mode_set(rota_float_mode mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}

static inline rota_float_mode rota_float_mode_for_kernels(rota_float_mode now) {
    enum {
        FLUSH = 1 << 24
    };
    (void)now;
    return FLUSH;
}

#elif defined(__wasm__) /* which has one mode, and keeps denormals */

static inline rota_float_mode rota_float_mode_get(void) {
    return 0;
}

static inline void rota_float_mode_set(rota_float_mode mode) {
    (void)mode;
}

static inline rota_float_mode rota_float_mode_for_kernels(rota_float_mode now) {
    return now;
}

#else
#error "Rota runs on x86-64, AArch64 and WebAssembly"
#endif

/* Returns the mode to put back with rota_float_mode_set. */
static inline rota_float_mode rota_float_mode_enter(void) {
    rota_float_mode before = rota_float_mode_get();
    rota_float_mode_set(rota_float_mode_for_kernels(before));
    return before;
}

/* The modes of the last call. All zeros is none. */
typedef struct rota_float_memo {
    rota_float_mode inverted_before, for_kernels;
} rota_float_memo;

/* The same for the shortest calls. A CPU sets a mode at no cost if it knows it early, which it does
 * not for one that was just read. So the modes come from the memo, behind a predictable branch. */
static inline rota_float_mode rota_float_mode_enter_again(rota_float_memo *memo) {
    rota_float_mode before = rota_float_mode_get();
    if (__builtin_expect(memo->inverted_before != ~before, 0))
        *memo = (rota_float_memo){~before, rota_float_mode_for_kernels(before)};
    __asm__("" : "+m"(*memo));
    before = ~memo->inverted_before;
    rota_float_mode_set(memo->for_kernels);
    return before;
}

#endif
