// What libFuzzer's harnesses share. A harness is a file fuzz_PARSER.c, and a function PARSER() of seeds.py.
#pragma once

#undef NDEBUG
#include <assert.h>
#include <stddef.h>
#include <stdint.h>

#include "stoker.h"

// Each harness defines it, and returns 0.
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
// A program may define the first, in place of libFuzzer's own changes, which the second makes.
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);

// The path of a file in memory that holds these bytes until the next call.
const char *fuzz_file(const void *data, size_t size);

// Whether a call succeeded. A failure must have left a message of one line.
bool fuzz_succeeded(stoker_status status);

// Loads a model and plans it, for the device, precision and shapes that `variant` picks. The kernels of a GPU's plan
// are written, and a small plan for the CPU is run.
void fuzz_model(const char *path, size_t variant);
