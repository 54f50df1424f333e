// A model's configuration: the command line's settings, changed by its config.pbtxt.
#pragma once

#include "serve/server.h"

// A shape in which -1 is any length.
typedef struct {
    int rank;
    int64_t dims[MAX_RANK];
} Pattern;

// What a configuration says of an input or output.
typedef struct {
    const char *name;
    bool is_input, reshapes;
    const char *format, *labels; // these may be null; the second is a path
    Pattern outer, inner;        // if it reshapes: the clients' shape, and the model's
} Declared;

// It points into itself: do not copy it.
typedef struct {
    Settings settings;
    int delay_us;
    CliArguments own;     // the precision and the dimensions that the file names
    const char *filename; // of the model in a version's folder, or null
    int latest;           // so many of the newest versions are served
    json_t *versions;     // null, or else the only ones that are, as texts
    const char *labels;   // of the outputs that name none, or null
    Declared *ports;
    size_t port_count;
    Buffer ignored; // the names of the fields that have no effect
    json_t *texts;  // all that the above point into
} Config;

// `path` may be null. Call config_free() even after a failure.
bool config_read(const Server *server, const char *path, Config *config, Failure *failure);
// The same for a text. Other files are found in `folder`.
bool config_parse(const Server *server, Bytes text, const char *folder, Config *config, Failure *failure);
void config_free(Config *config);
// Null if it says nothing of that port.
const Declared *config_port(const Config *config, const char *name, bool is_input);

// reshape.c

// Checks the patterns against the model's ports, and adds the batch to them if those have one.
bool reshape_prepare(Config *config, const stoker_model *model, Failure *failure);
// A tensor that does not fit its pattern stays as it is.
void reshape_input(const Config *config, stoker_tensor *input);
void reshape_output(const Config *config, stoker_tensor *output);

// Gives a value to the option of a name, in which _ may stand for -. False with no failure if there is none.
bool option_take(const CliOption *options, const char *name, const char *value, Failure *failure);

// pbtxt.c: the text format of Protocol Buffers. A message becomes an object with a list of values for each field, and
// every scalar a string. Null after a failure.
json_t *pbtxt_parse(Bytes text, Failure *failure);
// False if such a scalar is no integer.
bool pbtxt_integer(const json_t *value, int64_t *number);
