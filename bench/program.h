// What the benchmark's C programs share. They end at the first failure.
#pragma once

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "stoker.h"

enum { MAX_PORTS = 64 };

static inline void need(bool success, const char *failure) {
    if (success) return;
    (void)fprintf(stderr, "%s: %s\n", program_invocation_short_name, failure);
    exit(EXIT_FAILURE);
}

static inline void check(stoker_status status) { need(status == STOKER_OK, status ? stoker_last_error() : ""); }

static inline double now_ms(void) {
    struct timespec now;
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return ((double)now.tv_sec * 1e3) + ((double)now.tv_nsec / 1e6);
}

static inline int by_time(const void *a, const void *b) {
    const double first = *(const double *)a, second = *(const double *)b;
    return (first > second) - (first < second);
}

// It sorts `times`.
static inline double median(double *times, size_t count) {
    qsort(times, count, sizeof *times, by_time);
    return times[count / 2];
}

static inline stoker_picture read_picture(const char *path) {
    FILE *file = fopen(path, "rbe");
    need(file && fseek(file, 0, SEEK_END) == 0, "a picture cannot be opened");
    const size_t bytes = (size_t)ftell(file);
    need(bytes, "a picture is empty");
    void *data = malloc(bytes);
    need(data && fseek(file, 0, SEEK_SET) == 0 && fread(data, 1, bytes, file) == bytes, "a picture cannot be read");
    (void)fclose(file);
    return (stoker_picture){data, bytes};
}

static inline void give_memory(stoker_tensor *tensor) {
    tensor->data = calloc(tensor->bytes + 1, 1);
    need(tensor->data, "out of memory");
}

static inline stoker_tensor describe(const stoker_port *port) {
    stoker_tensor tensor = {port->name, port->type, port->rank, .bytes = stoker_type_size(port->type)};
    for (int i = 0; i < port->rank; i++) {
        tensor.shape[i] = port->shape[i] < 0 ? 1 : port->shape[i];
        tensor.bytes *= (size_t)tensor.shape[i];
    }
    return tensor;
}
