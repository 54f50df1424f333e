// One thread at a time changes the models, under `updating`, and takes `lock` only to put a finished list in place. So
// requests never wait for a load, and those that hold an old version keep it until they end.
#include "serve/repository.h"

#include <poll.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "serve/folder.h"

// Between two looks. The second keeps a folder that also holds a great many pictures from taking a core.
enum { LEAST_PAUSE_MS = 1000, PAUSE_PER_LISTING = 20 };
enum { LOAD_GRACE_SECONDS = 2 };

typedef struct {
    int64_t number; // negative for a fault of the whole model
    Stamp stamp;    // of the files that were last tried
    Served *served;
    char *reason;
} Version;

typedef struct {
    Version *at;
    size_t count;
} Versions;

typedef struct Model {
    char *name;
    Versions versions;   // newest first
    Stamp settled, seen; // when it was last updated, and at the latest look; 0 when it is not in the folder
    atomic_bool tried, unloaded;
    struct Model *next;
} Model;

typedef struct Repository {
    pthread_mutex_t updating, lock;
    Model *models;
    bool watched;
    pthread_t watcher;
    atomic_bool loaded;
} Repository;

static Model *model_named(const Repository *repository, const char *name) {
    Model *model = repository->models;
    while (model && strcmp(model->name, name) != 0) model = model->next;
    return model;
}

// Lists of versions

static void add_version(Versions *versions, Version version, const char *reason) {
    versions->at = cli_need(reallocarray(versions->at, versions->count + 1, sizeof version));
    version.reason = reason ? cli_need(strdup(reason)) : nullptr;
    versions->at[versions->count++] = version;
}

static void put_in_place(Repository *repository, Model *model, Versions versions) {
    (void)pthread_mutex_lock(&repository->lock);
    const Versions old = model->versions;
    model->versions = versions;
    (void)pthread_mutex_unlock(&repository->lock);
    for (size_t i = 0; i < old.count; i++) {
        served_release(old.at[i].served);
        free(old.at[i].reason);
    }
    free(old.at);
}

// With a negative number, the newest that is served.
static const Version *version_in(Versions versions, int64_t number) {
    for (size_t i = 0; i < versions.count; i++)
        if (number < 0 ? versions.at[i].served != nullptr : versions.at[i].number == number) return &versions.at[i];
    return nullptr;
}

// Updating one model

static Served *load(Server *server, const Model *model, const Found *found, const Edition *edition, Failure *failure) {
    const Version *newest = version_in(model->versions, -1);
    const Source source = {model->name, edition->path, found->config, edition->number, edition->stamp};
    Served *served = edition->path ? served_open(server, &source, newest ? newest->served : nullptr, failure) : nullptr;
    if (!edition->path) failure_set(failure, CODE_INVALID, "%s", edition->why);
    if (!served) {
        cli_note("cannot load version %lld of %s: %s", (long long)edition->number, model->name, failure->text);
        return nullptr;
    }
    const char *detail, *device = stoker_model_device(served->models[0], &detail);
    cli_note("loaded version %s of %s on %s%s%s%s", served->version, model->name, device,
             served->device_count > 1 ? " and more" : "", *detail ? ": " : "", detail);
    return served;
}

// What has failed is tried again only if its files have changed, or with `retry`.
static void add_edition(Server *server, const Model *model, const Found *found, const Edition *edition, bool retry,
                        Versions *versions) {
    const Version *old = version_in(model->versions, edition->number);
    if (old && old->stamp == edition->stamp && !(retry && old->reason)) {
        add_version(versions, (Version){old->number, old->stamp, served_retain(old->served)}, old->reason);
        return;
    }
    Failure failure = {};
    Served *served = load(server, model, found, edition, &failure);
    const Stamp stamp = failure.code == CODE_UNAVAILABLE ? 0 : edition->stamp;
    add_version(versions, (Version){edition->number, stamp, served || !old ? served : served_retain(old->served)},
                served ? nullptr : failure.text);
}

static void add_editions(Server *server, const Model *model, const Found *found, bool retry, Versions *versions,
                         Failure *failure) {
    Config *config = cli_need(malloc(sizeof *config));
    if (config_read(server, found->config, config, failure) && found->rival)
        failure_set(failure, CODE_INVALID, "both %s and %s give its name", found->path, found->rival);
    size_t count = 0, serving = 0;
    Edition *editions = failure->code ? nullptr : folder_editions(found, config, &count);
    for (size_t i = 0; i < count; i++) {
        if (serving < (size_t)config->latest) {
            add_edition(server, model, found, &editions[i], retry, versions);
            serving += versions->at[versions->count - 1].served != nullptr;
        }
        free(editions[i].path);
    }
    if (!failure->code && !versions->count)
        failure_set(failure, CODE_INVALID, "its version_policy allows none of its versions");
    free(editions);
    config_free(config);
    free(config);
}

static void update(Server *server, Model *model, const Found *found, bool retry) {
    Versions versions = {};
    Failure failure = {};
    add_editions(server, model, found, retry, &versions, &failure);
    if (failure.code) {
        cli_note("cannot load %s: %s", model->name, failure.text);
        add_version(&versions, (Version){-1}, failure.text);
    }
    // If nothing new can serve, what did goes on, even though its files are gone.
    for (size_t i = 0, count = version_in(versions, -1) ? 0 : model->versions.count; i < count; i++) {
        const Version *old = &model->versions.at[i];
        if (old->served)
            add_version(&versions, (Version){old->number, old->stamp, served_retain(old->served)}, nullptr);
    }
    model->settled = model->seen = found->stamp;
    put_in_place(server->repository, model, versions);
    model->tried = true;
}

static void set_reason(Repository *repository, Model *model, const char *reason) {
    Versions versions = {};
    add_version(&versions, (Version){-1}, reason);
    put_in_place(repository, model, versions);
}

// Following the folder

static void add_new_models(Repository *repository, const Founds *founds) {
    for (size_t i = 0; i < founds->count; i++) {
        const char *name = founds->at[i].name;
        if (model_named(repository, name)) continue;
        Model *model = cli_need(calloc(1, sizeof *model)), **link = &repository->models;
        model->name = cli_need(strdup(name));
        set_reason(repository, model, "it is being loaded");
        while (*link && strcmp((*link)->name, name) < 0) link = &(*link)->next;
        (void)pthread_mutex_lock(&repository->lock);
        model->next = *link;
        *link = model;
        (void)pthread_mutex_unlock(&repository->lock);
    }
}

static void remove_model(Repository *repository, Model **link) {
    Model *model = *link;
    (void)pthread_mutex_lock(&repository->lock);
    *link = model->next;
    (void)pthread_mutex_unlock(&repository->lock);
    put_in_place(repository, model, (Versions){});
    free(model->name);
    free(model);
}

// A change counts once two looks agree, so that a file is not read while it is copied. Gives the next pause.
static int look(Server *server) {
    Repository *repository = server->repository;
    Founds founds;
    const double start = cli_now_ms();
    const bool readable = folder_list(server->folder, &founds);
    const int pause = (int)max64(LEAST_PAUSE_MS, PAUSE_PER_LISTING * (int64_t)(cli_now_ms() - start));
    add_new_models(repository, &founds);
    for (Model **link = &repository->models, *model; readable && (model = *link) && !server->stopping;) {
        const Found *found = found_named(&founds, model->name);
        if (!found && !model->seen) {
            cli_note("%s has left the folder", model->name);
            remove_model(repository, link);
            continue;
        }
        const bool still = found && (found->stamp == model->seen || !repository->loaded);
        model->seen = found ? found->stamp : 0;
        if (still && found->stamp != model->settled && !model->unloaded) update(server, model, found, false);
        link = &model->next;
    }
    founds_free(&founds);
    return pause;
}

static void *watch(void *context) {
    Server *server = context;
    Repository *repository = server->repository;
    int pause;
    do {
        (void)pthread_mutex_lock(&repository->updating);
        pause = look(server);
        if (!atomic_exchange(&repository->loaded, true) && !server->stopping)
            cli_note("%s", !repository->models           ? "ready, but the folder has no models yet"
                           : repository_is_ready(server) ? "ready"
                                                         : "not ready, as a model could not be loaded");
        (void)pthread_mutex_unlock(&repository->updating);
    } while (poll(&(struct pollfd){server->stop_event, POLLIN}, 1, pause) <= 0);
    return nullptr;
}

void repository_open(Server *server) {
    server->repository = cli_need(malloc(sizeof(Repository)));
    *server->repository = (Repository){PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
}

void repository_watch(Server *server) {
    server->repository->watched = pthread_create(&server->repository->watcher, nullptr, watch, server) == 0;
    if (!server->repository->watched) exit(cli_fail("cannot start a thread"));
}

void repository_close(Server *server) {
    Repository *repository = server->repository;
    // A build can take minutes, and no request is left to wait for it.
    if (pthread_mutex_timedlock(&repository->updating, &(struct timespec){time(nullptr) + LOAD_GRACE_SECONDS}) != 0) {
        cli_note("leaving a load unfinished");
        _exit(EXIT_SUCCESS);
    }
    (void)pthread_mutex_unlock(&repository->updating);
    if (repository->watched) (void)pthread_join(repository->watcher, nullptr);
    while (repository->models) remove_model(repository, &repository->models);
    free(repository);
}

// Requests

static bool no_such_model(const char *name, Failure *failure) {
    return REFUSE(failure, CODE_NOT_FOUND, "there is no model '%s'", name);
}

bool repository_load(Server *server, const char *name, Failure *failure) {
    Repository *repository = server->repository;
    (void)pthread_mutex_lock(&repository->updating);
    Founds founds;
    (void)folder_list(server->folder, &founds);
    add_new_models(repository, &founds);
    const Found *found = found_named(&founds, name);
    Model *model = model_named(repository, name);
    if (found && model) {
        update(server, model, found, true);
        model->unloaded = false;
        for (size_t i = 0; i < model->versions.count && !failure->code; i++)
            if (model->versions.at[i].reason)
                failure_set(failure, CODE_INVALID, "cannot load '%s': %s", name, model->versions.at[i].reason);
    } else {
        (void)no_such_model(name, failure);
    }
    founds_free(&founds);
    (void)pthread_mutex_unlock(&repository->updating);
    return !failure->code;
}

bool repository_unload(Server *server, const char *name, Failure *failure) {
    Repository *repository = server->repository;
    (void)pthread_mutex_lock(&repository->updating);
    Model *model = model_named(repository, name);
    if (model) {
        model->unloaded = true;
        set_reason(repository, model, "unloaded");
    }
    (void)pthread_mutex_unlock(&repository->updating);
    return model || no_such_model(name, failure);
}

static Served *find(const Repository *repository, const char *name, const char *version, Failure *failure) {
    const Model *model = model_named(repository, name);
    if (!model) {
        (void)(repository->loaded ? no_such_model(name, failure)
                                  : REFUSE(failure, CODE_UNAVAILABLE, "the server is starting"));
        return nullptr;
    }
    const char *reason = nullptr;
    for (size_t i = 0; i < model->versions.count; i++) {
        const Version *own = &model->versions.at[i];
        if (own->served && (!*version || strcmp(version, own->served->version) == 0)) return served_retain(own->served);
        if (!reason && (!*version || own->number < 0 || own->number == strtoll(version, nullptr, 10)))
            reason = own->reason;
    }
    if (reason)
        failure_set(failure, CODE_UNAVAILABLE, "the model '%s' is not ready: %s", name, reason);
    else
        failure_set(failure, CODE_NOT_FOUND, "the model '%s' serves no version '%s'", name, version);
    return nullptr;
}

Served *repository_find(Server *server, const char *name, const char *version, Failure *failure) {
    (void)pthread_mutex_lock(&server->repository->lock);
    Served *served = find(server->repository, name, version, failure);
    (void)pthread_mutex_unlock(&server->repository->lock);
    return served;
}

void repository_visit(Server *server, void (*visit)(const Listed *listed, void *context), void *context) {
    (void)pthread_mutex_lock(&server->repository->lock);
    for (const Model *model = server->repository->models; model; model = model->next) {
        for (size_t i = 0; i < model->versions.count; i++) {
            const Version *own = &model->versions.at[i];
            visit(&(Listed){model->name, own->number, own->served, own->reason}, context);
        }
    }
    (void)pthread_mutex_unlock(&server->repository->lock);
}

// A model that is new to a running server does not count until it has been tried, or each would cause an outage.
bool repository_is_ready(Server *server) {
    const bool loaded = server->repository->loaded;
    bool serves = false, has_failed = false;
    (void)pthread_mutex_lock(&server->repository->lock);
    for (const Model *model = server->repository->models; model; model = model->next) {
        const bool own = version_in(model->versions, -1);
        serves |= own;
        has_failed |= !own && model->tried && !model->unloaded;
    }
    (void)pthread_mutex_unlock(&server->repository->lock);
    return loaded && (!has_failed || (serves && !server->strict_readiness));
}
