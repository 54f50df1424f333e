// The values of gRPC's own headers and trailers.
#pragma once

#include "serve/server.h"

const char *grpc_status(Code code);
// Adds a text as grpc-message carries it.
void grpc_message(Buffer *message, const char *text);
// For a grpc-timeout that starts now, which may be null. 0 if there is none.
double grpc_deadline_ms(const char *timeout);
// Whether a compressed message can be read by this grpc-encoding, which may be null.
bool grpc_check_encoding(const char *encoding, Failure *failure);
