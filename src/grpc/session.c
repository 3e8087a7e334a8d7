/* What nghttp2 finds in a connection's frames, passed on to the calls. */
#include "grpc/connection.h"

enum {
    FRAME_HEAD_BYTES = 9,
    CONNECTION_WINDOW_BYTES = 1 << 30 /* each call's window is what holds a client back */
};

static bool is_request(const nghttp2_frame *frame) {
    return frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST;
}

static int begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *context) {
    grpc_connection *self = context;
    if (!is_request(frame))
        return 0;
    self->headers.size = 0;
    self->headers.has_failed = self->has_long_headers = false;
    grpc_call *call = grpc_begin_call(self, frame->hd.stream_id);
    if (!call)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    nghttp2_session_set_stream_user_data(session, call->id, call);
    return 0;
}

/* nghttp2 ends each text with a 0, and has refused any that holds one. */
static int add_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                      size_t name_size, const uint8_t *value, size_t value_size, uint8_t flags,
                      void *context) {
    (void)session;
    (void)flags;
    grpc_connection *self = context;
    if (!is_request(frame))
        return 0;
    self->has_long_headers |= self->headers.size + name_size + value_size + 2 > MAX_HEADER_BYTES;
    if (!self->has_long_headers) {
        buffer_add(&self->headers, name, name_size + 1);
        buffer_add(&self->headers, value, value_size + 1);
    }
    return 0;
}

static int end_frame(nghttp2_session *session, const nghttp2_frame *frame, void *context) {
    grpc_connection *self = context;
    if (frame->hd.type == NGHTTP2_PING && frame->hd.flags & NGHTTP2_FLAG_ACK &&
        self->farewell == GRPC_WARNED)
        grpc_say_farewell(self);
    if (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA)
        return 0;
    grpc_call *call = nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);
    if (call && is_request(frame))
        grpc_show_call(call);
    if (call && frame->hd.flags & NGHTTP2_FLAG_END_STREAM)
        grpc_end_input(call);
    return 0;
}

static int take_data(nghttp2_session *session, uint8_t flags, int32_t id, const uint8_t *data,
                     size_t size, void *context) {
    (void)flags;
    (void)context;
    grpc_call *call = nghttp2_session_get_stream_user_data(session, id);
    if (call)
        grpc_take_data(call, (rota_bytes){(const char *)data, size});
    return nghttp2_session_consume_connection(session, size) == 0 ? 0
                                                                  : NGHTTP2_ERR_CALLBACK_FAILURE;
}

static int close_stream(nghttp2_session *session, int32_t id, uint32_t cause, void *context) {
    (void)cause;
    (void)context;
    grpc_call *call = nghttp2_session_get_stream_user_data(session, id);
    if (call)
        grpc_close_call(call);
    return 0;
}

static int send_data(nghttp2_session *session, nghttp2_frame *frame, const uint8_t *head,
                     size_t size, nghttp2_data_source *source, void *context) {
    (void)session;
    (void)frame;
    net_connection *net = context;
    buffer_add(&net->output, head, FRAME_HEAD_BYTES);
    grpc_copy_replies(source->ptr, size, &net->output);
    return net_output_size(net) >= OUTPUT_BYTES ? NGHTTP2_ERR_PAUSE : 0;
}

/* The answer to a ping shows that the client has had the warning. A reset after the status stops a
 * client that is still sending. */
static int after_sending(nghttp2_session *session, const nghttp2_frame *frame, void *context) {
    const grpc_connection *self = context;
    int outcome = 0;
    if (frame->hd.type == NGHTTP2_GOAWAY && self->farewell == GRPC_WARNED)
        outcome = nghttp2_submit_ping(session, 0, NULL);
    else if (frame->hd.type == NGHTTP2_HEADERS && frame->hd.flags & NGHTTP2_FLAG_END_STREAM &&
             !nghttp2_session_get_stream_remote_close(session, frame->hd.stream_id))
        outcome = nghttp2_submit_rst_stream(session, 0, frame->hd.stream_id, NGHTTP2_NO_ERROR);
    return outcome == 0 ? 0 : NGHTTP2_ERR_CALLBACK_FAILURE;
}

static void make_session(grpc_connection *self, nghttp2_session_callbacks *callbacks,
                         nghttp2_option *options) {
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, begin_headers);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, add_header);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, end_frame);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, take_data);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, close_stream);
    nghttp2_session_callbacks_set_send_data_callback(callbacks, send_data);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, after_sending);
    nghttp2_option_set_no_auto_window_update(options, 1);
    nghttp2_option_set_no_closed_streams(options, 1);
    if (nghttp2_session_server_new2(&self->session, callbacks, self, options) != 0)
        self->session = NULL;
}

bool grpc_begin_session(grpc_connection *self) {
    static const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, MAX_CALLS_PER_CONNECTION},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, CALL_WINDOW_BYTES}};
    nghttp2_session_callbacks *callbacks = NULL;
    nghttp2_option *options = NULL;
    if (nghttp2_session_callbacks_new(&callbacks) == 0 && nghttp2_option_new(&options) == 0)
        make_session(self, callbacks, options);
    nghttp2_session_callbacks_del(callbacks);
    nghttp2_option_del(options);
    return self->session &&
           nghttp2_submit_settings(self->session, 0, settings, ROTA_COUNT(settings)) == 0 &&
           nghttp2_session_set_local_window_size(self->session, 0, 0, CONNECTION_WINDOW_BYTES) == 0;
}
