/* Reads one input's array into a command's requests, and finds whether they are a stack. */
#ifndef ROTA_CLI_INPUT_TENSOR_H
#define ROTA_CLI_INPUT_TENSOR_H

#include "cli/stack.h"
#include "formats/stored_array.h"

typedef struct input_reader {
    stack *requests;
    bool may_be_stack;
    const char *first; /* the input that was read first, which decides whether there is a stack */
} input_reader;

rota_status read_input_tensor(input_reader *self, size_t index, const stored_array *array,
                              rota_error *error);

#endif
