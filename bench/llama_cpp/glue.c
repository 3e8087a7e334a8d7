/* llama.cpp behind functions that ctypes can call, since its own take large structs by value. */
#include <llama.h>

#include <stdio.h>
#include <string.h>

static void log_errors(enum ggml_log_level level, const char *text, void *data) {
    (void)data;
    if (level == GGML_LOG_LEVEL_ERROR)
        fputs(text, stderr);
}

void peer_start(void) {
    llama_log_set(log_errors, NULL);
    llama_backend_init();
}

int peer_quantize(const char *from, const char *to, int bits) {
    llama_model_quantize_params params = llama_model_quantize_default_params();
    params.ftype = bits == 8 ? LLAMA_FTYPE_MOSTLY_Q8_0 : LLAMA_FTYPE_MOSTLY_Q4_0;
    return (int)llama_model_quantize(from, to, &params);
}

struct llama_context *peer_open(const char *path, int threads, int room, int streams,
                                bool tiles_attention, bool is_exact) {
    struct llama_model *model = llama_model_load_from_file(path, llama_model_default_params());
    struct llama_context_params params = llama_context_default_params();
    params.n_ctx = (uint32_t)(room * streams);
    params.n_seq_max = (uint32_t)streams;
    params.n_threads = params.n_threads_batch = threads;
    params.flash_attn_type =
        tiles_attention ? LLAMA_FLASH_ATTN_TYPE_ENABLED : LLAMA_FLASH_ATTN_TYPE_DISABLED;
    if (is_exact)
        params.type_k = params.type_v = GGML_TYPE_F32;
    return model ? llama_init_from_model(model, params) : NULL;
}

void peer_close(struct llama_context *context) {
    struct llama_model *model = (struct llama_model *)llama_get_model(context);
    llama_free(context);
    llama_model_free(model);
}

/* Each stream forgets its positions from `start` on, and reads `count` tokens there. `logits` gets
 * those of each stream's last `wanted`. */
int peer_read(struct llama_context *context, const llama_token *tokens, int streams, int count,
              int start, int wanted, float *logits) {
    struct llama_batch_ext *batch = llama_batch_ext_init(context);
    for (int stream = 0; stream < streams; stream++) {
        llama_memory_seq_rm(llama_get_memory(context), stream, start, -1);
        for (int i = 0; i < count; i++) {
            int index = llama_batch_ext_add_token(batch, stream, *tokens++);
            llama_batch_ext_set_pos(batch, index, &(llama_pos){start + i});
            llama_batch_ext_set_output_logits(batch, index, i >= count - wanted);
        }
    }
    int status = llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch);
    llama_synchronize(context);
    llama_batch_ext_free(batch);
    size_t words = (size_t)llama_vocab_n_tokens(llama_model_get_vocab(llama_get_model(context)));
    for (int stream = 1; status == 0 && stream <= streams; stream++)
        for (int i = stream * count - wanted; i < stream * count; i++, logits += words)
            memcpy(logits, llama_get_logits_ith(context, i), words * sizeof *logits);
    return status;
}
