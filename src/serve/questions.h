// All that a client can ask for but inference. Each answer is the JSON that HTTP carries, and gRPC translates it.
#pragma once

#include "serve/server.h"

typedef struct {
    Server *server;
    const char *name, *version; // empty where the request has none
    bool only_ready;            // of the index
    bool has_parameters;        // of a load
    Failure *failure;
} Question;

// Null after a failure.
typedef json_t *Answer(const Question *question);

// Each is an object with one member, which says yes or no.
Answer answer_live, answer_ready, answer_model_ready;
// That of gRPC's own health service.
Answer answer_health;
Answer answer_server, answer_metadata, answer_config, answer_statistics, answer_index;
// These may take as long as a build.
Answer answer_load, answer_unload;
