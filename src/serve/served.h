// One version of a model, loaded on every device. It lasts as long as the repository or a job refers to it.
#pragma once

#include "cli/npy.h"
#include "serve/folder.h"
#include "serve/lane.h"
#include "serve/tally.h"

// As stoker_model_labels() gives them.
typedef struct {
    size_t classes; // 0 until they are read
    const char **names;
} Labels;

typedef struct Served {
    Server *server;
    char *name, *path;
    char version[24];
    Stamp stamp; // of the files that it was loaded from
    Config config;
    stoker_dim dims[3 * CLI_MAX_DIMS];
    size_t dim_count, named_dim_count; // those that the user did not name follow those that they did
    size_t device_count;
    stoker_model *models[CLI_MAX_DEVICES];
    bool gpu;
    int instances;      // on each device, for each lane
    Task picture_task;  // for a BYTES input; TASK_TENSORS if the model takes no picture
    bool has_batch;     // every input has a free first dimension
    int64_t most_rows;  // of a run that is made of several jobs
    atomic_bool mixes;  // jobs may not share a run
    Failure why_mixes;  // is written once, before that
    atomic_bool proven; // for some shape

    pthread_mutex_t lock; // of the opening of lanes, `why_mixes` and `labels`
    Labels *labels;       // of each output
    size_t output_count;
    _Atomic(Lane *) lanes[TASKS];
    Tally tally;
    atomic_size_t references;
} Served;

// Where a version's files are. `config` may be null.
typedef struct {
    const char *name, *path, *config;
    int64_t version;
    Stamp stamp;
} Source;

// Null after a failure. It is ready for all that `earlier`, which may be null, has been asked for.
Served *served_open(Server *server, const Source *source, Served *earlier, Failure *failure);
Served *served_retain(Served *served);
// It accepts null. A lane's thread must not call it.
void served_release(Served *served);
// Opens the lane if need be.
Lane *served_lane(Served *served, Task task, bool warm);

// Fails unless its files are still those that it was loaded from.
bool served_check_files(const Served *served, Failure *failure);
// For one of its devices; with `batched`, they have the range of the batch too.
stoker_options served_options(const Served *served, size_t device, bool batched);
// Whether jobs with inputs like these may share a run. It sets `doubt` if perhaps none may.
bool served_check_rows(Served *served, const stoker_model *model, const stoker_tensor *inputs, Failure *doubt);
// As its configuration is reported: 0 if requests have no batch.
int served_max_batch(const Served *served);
void served_stop_merging(Served *served, const char *reason);
// After a failure of the driver: finds out whether it is one that lasts.
void served_check_devices(const Served *served);
