// What each path of the HTTP interface does, apart from the library that carries it.
#pragma once

#include "serve/job.h"
#include "serve/questions.h"

typedef struct Exchange Exchange;

// Fills the reply, or else fails the exchange's job.
typedef bool Handler(Exchange *exchange);

typedef struct {
    const char *path; // in which * is a model's name, with its version if there is one
    bool post;
    Handler *handle;
    Answer *answer; // if it is a question
    bool open;      // it needs no token, and is answered even while the server stops
} Route;

struct Exchange {
    Job job; // holds the body and the failure of any request
    const Route *route;
    const char *name, *version;
    // Given by the transport.
    const char *(*header)(Exchange *exchange, const char *name);
    bool (*read_query)(Exchange *exchange); // gives each of its parameters to job_set()

    Buffer reply;
    unsigned status; // 0 for 200
    const char *content_type;
    size_t json_bytes; // if binary tensors follow them
    bool is_page;
};

// Sets the route, the name and the version, or fails the job.
bool route_find(Exchange *exchange, const char *method, const char *path);

// page.c: the files of the page.
Handler page_send;
