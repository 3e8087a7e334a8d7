#include <rota/kernel.h>

#define ARG(index) ((float *)frame->args[index].data)

const char *invert(const rota_kernel_frame *frame) {
    if (*ARG(0) == 0)
        return "the mass is zero";
    *ARG(1) = 1 / *ARG(0);
    return NULL;
}

const char *accelerate(const rota_kernel_frame *frame) {
    *ARG(3) = *ARG(0) * *ARG(1) * *ARG(2);
    return NULL;
}
