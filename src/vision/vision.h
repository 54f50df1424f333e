// A detector or a classifier from the inside. load.c makes one; waves.c brings the pictures of a call to the device;
// inference.c takes them from there to results.
#pragma once

#include "cuda/resizer.h"
#include "image/decoder.h"
#include "image/device_scratch.h"
#include "vision/assemble.h"

// A picture in the device's memory.
typedef struct {
    Frame frame;
    int size[2];
    stoker_decoder decoder;
    size_t place; // in the call
    bool copied;  // a frame that the device cannot read where it lies
} Subject;

// Pictures that come to the device together.
typedef struct {
    size_t start, count; // in the call
    Batch *files;
    bool decoding;     // that batch has been started and not finished
    Scratch copies;    // of frames, on the device
    Subject *subjects; // those that have not failed
    size_t subject_count;
    void *ready; // null, or the CUDA stream that is writing them
} Wave;

// What a result points at.
typedef struct {
    char error[VERDICT_BYTES];
    size_t first_finding;
} Record;

enum { MAX_BATCH_SIZES = 3 };

struct stoker_vision {
    Pool *pool; // holds this struct
    Assembly assembly;
    stoker_model *model;
    stoker_session *session;
    Device *device;
    Workers *workers;
    float score, iou;
    size_t max_detections;

    // waves.c
    Workers *pair;
    Wave waves[2]; // one arrives while the model reads the other

    // inference.c
    Resizer *resizer;                     // null on the CPU
    int64_t batch_sizes[MAX_BATCH_SIZES]; // that have been built, rising, and then zeros
    int batch_size_count;
    bool explained;      // the log has said why pictures run one by one
    Sampling *samplings; // these two have room for the largest batch
    WayBack (*ways_back)[2];
    Scratch sent, table, canvases; // on the device
    stoker_tensor inputs[INPUT_COUNT], outputs[MAX_OUTPUTS];
    size_t input_count, output_count;
    Scratch output_memory[MAX_OUTPUTS], fetched;

    // Of the latest call.
    stoker_result *results;
    Scratch records, findings;
    size_t finding_count;
    double milliseconds[3]; // as in a Stream
};

// These two need guarded().
Status waves_open(stoker_vision *vision);
Status inference_open(stoker_vision *vision);

// Builds the batch that suits a call of `count` pictures, if there is none yet, and gives the largest one's size.
size_t inference_prepare(stoker_vision *vision, size_t count);
// Fills the subjects' results, and fails only if the device does.
Status inference_run(stoker_vision *vision, const Wave *wave);

// frames.c: checks the frames of a wave, and lists them as its subjects.
Status frames_bring(stoker_vision *vision, const stoker_frame *frames, size_t count, Wave *wave);

// results.c

// Starts a call's results. They are whole after results_close().
Status results_open(stoker_vision *vision, stoker_result *results, size_t count);
void results_close(const stoker_vision *vision, size_t count);
// Threads may call it at once, for different places.
void result_fail(const stoker_vision *vision, size_t place, Status status, const char *error);
// Reads a row of the latest run's outputs.
Status result_read(stoker_vision *vision, const Subject *subject, size_t row);
