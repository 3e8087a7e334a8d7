/* What a peer that is compiled on demand defines. bench/compiled_peer.py is the other end. */
#pragma once

#ifdef __cplusplus
extern "C"
#endif
    void
    peer_call(const double **inputs, double **outputs);
