/* What a fuzz target gives to its driver, and what it may use. */
#ifndef ROTA_FUZZ_FUZZ_H
#define ROTA_FUZZ_FUZZ_H

#include "base/checked.h"
#include "base/error.h"
#include "base/tensor.h"
#include "program/program.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MOST_INPUT_BYTES 32768

/* Each target defines these two. The second calls `add_seed` with inputs that it accepts. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
void make_seeds(void);

/* Each driver defines this. It copies the bytes. */
void add_seed(rota_bytes seed);

/* For JSON that is written with ' for ". */
ROTA_PRINTF(1) void add_quoted_seed(const char *format, ...);

/* Calls `use` with the contents of each file that matches the pattern, in order. */
size_t for_each_file(const char *pattern, void (*use)(rota_bytes contents));

#define ensure(condition) ((condition) ? (void)0 : give_up(#condition, __FILE__, __LINE__))
_Noreturn void give_up(const char *condition, const char *file, int line);

extern rota_error error;

/* Whether the call, which takes `&error`, succeeded. A refusal must have a message. */
#define succeeds(call) (error = (rota_error){0}, check_outcome(call))
bool check_outcome(rota_status status);

/* A target counts the inputs that got past its parser, so that one which only refuses fails. */
extern size_t accepted_count;

/* A copy with a 0 after it and no more, so that ASan sees a read past that. The caller frees it. */
char *as_text(const void *data, size_t size);

/* Exactly `size` bytes of zeros, on a multiple of ROTA_ALIGNMENT. The caller frees them. */
char *exact_memory(size_t size);

/* A program with no code or data, whose manifest has these keys, with ' for ". */
rota_program *program_with(const char *keys);

/* A directory that is removed at exit, and a file in it. The path lasts until the next call. */
const char *scratch_directory(void);
const char *write_scratch(const char *name, rota_bytes contents);

/* Equal numbers of equal sign. All NaNs are alike. */
bool have_same_values(rota_tensor a, const void *b);

/* Changes `data` a little, as the seed decides, and returns its new size. It knows numbers, words
 * and JSON's items, so that a text often stays well formed. */
size_t mutate(char *data, size_t size, size_t room, uint64_t seed);

#endif
