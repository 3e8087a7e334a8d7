/* For kernels whose loops and helpers must be laid out flat, so that arrays stay in registers. */
#ifndef ROTA_OPS_UNROLL_H
#define ROTA_OPS_UNROLL_H

#define INLINE static inline __attribute__((always_inline))
/* NOLINTNEXTLINE(bugprone-macro-parentheses): `i` is declared */
#define EACH(i, count) _Pragma("GCC unroll 8") for (size_t i = 0; i < (count); i++)

#endif
