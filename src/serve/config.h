// A model's configuration: the command line's settings, changed by its config.pbtxt.
#pragma once

#include "serve/server.h"

// It points into itself: do not copy it.
typedef struct {
    Settings settings;
    int delay_us;
    CliArguments own;     // the precision and the dimensions that the file names
    const char *filename; // of the model in a version's folder, or null
    int latest;           // so many of the newest versions are served
    json_t *versions;     // null, or else the only ones that are, as texts
    char *labels;         // the path that the settings point at, if the file names one
    Buffer ignored;       // the names of the fields that have no effect
    json_t *texts;        // all that the above point into
} Config;

// `path` may be null. Call config_free() even after a failure.
bool config_read(const Server *server, const char *path, Config *config, Failure *failure);
// The same for a text. Other files are found in `folder`.
bool config_parse(const Server *server, Bytes text, const char *folder, Config *config, Failure *failure);
void config_free(Config *config);

// Gives a value to the option of a name, in which _ may stand for -. False with no failure if there is none.
bool option_take(const CliOption *options, const char *name, const char *value, Failure *failure);

// pbtxt.c: the text format of Protocol Buffers. A message becomes an object with a list of values for each field, and
// every scalar a string. Null after a failure.
json_t *pbtxt_parse(Bytes text, Failure *failure);
