// The models that are served. The folder is looked at every second, and what has changed and then stood still is loaded
// beside what it replaces.
#pragma once

#include "serve/served.h"

void repository_open(Server *server);
// Starts the thread that loads the folder and follows it until the server stops.
void repository_watch(Server *server);
// No job may be left. If a load goes on for long, the process ends.
void repository_close(Server *server);

// Whether the folder has been loaded, and not in vain.
bool repository_is_ready(Server *server);
// A version, or for an empty `version` the newest, for served_release(). Null after a failure.
Served *repository_find(Server *server, const char *name, const char *version, Failure *failure);

// These two wait until it is done. A model that was unloaded stays so until it is loaded.
bool repository_load(Server *server, const char *name, Failure *failure);
bool repository_unload(Server *server, const char *name, Failure *failure);

typedef struct {
    const char *name;
    int64_t version;    // negative for what concerns the whole model
    Served *served;     // null if it is not served
    const char *reason; // null, or why its files are not what is served
} Listed;

// Calls `visit` for each version, newest first, under the repository's lock.
void repository_visit(Server *server, void (*visit)(const Listed *listed, void *context), void *context);
