// Reads the two layouts: DIR/NAME.onnx with an optional NAME.pbtxt, and Triton's DIR/NAME/VERSION/model.onnx.
#include "serve/folder.h"

#include <dirent.h>
#include <string.h>
#include <sys/stat.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "cli/pictures.h"

enum { STAMPED_DEPTH = 3 };

static const char *const MODEL_ENDINGS[] = {".onnx", ".stoker", ".plan", ".engine", nullptr};

typedef struct {
    const char *name;
    char *path;
    struct stat about;
} Item;

typedef struct {
    Item *at;
    size_t count;
} Items;

static int is_visible(const struct dirent *entry) { return *entry->d_name != '.'; }

// In the order of their names; `at` is null if the folder cannot be read.
static Items items_of(const char *folder) {
    struct dirent **entries;
    const int count = scandir(folder, &entries, is_visible, alphasort);
    if (count < 0) return (Items){};
    Items items = {cli_need(calloc((size_t)count + 1, sizeof(Item))), (size_t)count};
    for (int i = 0; i < count; i++) {
        Item *item = &items.at[i];
        item->path = path_join(folder, entries[i]->d_name);
        item->name = strrchr(item->path, '/') + 1;
        (void)stat(item->path, &item->about);
        free(entries[i]);
    }
    free((void *)entries);
    return items;
}

static void items_free(Items items) {
    for (size_t i = 0; i < items.count; i++) free(items.at[i].path);
    free(items.at);
}

static bool is_folder(const Item *item) { return S_ISDIR(item->about.st_mode); }

static bool is_padded(const Item *item) { return item->name[0] == '0' && item->name[1]; }

// Its number, or -1 if it is no version's folder.
static int64_t version_of(const Item *item) {
    const size_t digits = strspn(item->name, "0123456789");
    return is_folder(item) && !item->name[digits] && digits < 19 ? strtoll(item->name, nullptr, 10) : -1;
}

static Stamp stamp_of(const Item *item, int depth) {
    const struct stat *about = &item->about;
    const int64_t facts[] = {(int64_t)about->st_ino, about->st_size,        about->st_mtim.tv_sec,
                             about->st_mtim.tv_nsec, about->st_ctim.tv_sec, about->st_ctim.tv_nsec};
    Stamp stamp =
        XXH3_64bits_withSeed(item->name, strlen(item->name), is_folder(item) ? 0 : XXH3_64bits(facts, sizeof facts));
    const Items items = is_folder(item) && depth < STAMPED_DEPTH ? items_of(item->path) : (Items){};
    for (size_t i = 0; i < items.count; i++) stamp += stamp_of(&items.at[i], depth + 1);
    items_free(items);
    return stamp;
}

static char *copy_of(const char *text) { return cli_need(strdup(text)); }

// The protocols carry only UTF-8, so a client could not ask for any other name that it has been told.
static char *name_of(const Item *item, size_t length) {
    char *bytes = cli_need(strndup(item->name, length));
    json_t *text = cli_json_text(bytes);
    char *name = copy_of(json_string_value(text));
    json_decref(text);
    free(bytes);
    return name;
}

// The files that start with NAME and a dot are its configuration, labels and external data.
static Found describe_file(const Item *model, Items siblings) {
    const size_t length = (size_t)(ending_of(model->name, MODEL_ENDINGS) - model->name);
    Found found = {name_of(model, length), copy_of(model->path)};
    for (const Item *item = siblings.at; item < siblings.at + siblings.count; item++) {
        if (strncmp(item->name, model->name, length + 1) != 0) continue;
        found.stamp += stamp_of(item, STAMPED_DEPTH);
        if (!found.config && strcasecmp(item->name + length, ".pbtxt") == 0) found.config = copy_of(item->path);
    }
    return found;
}

// Its name is null if nothing in it speaks of a model.
static Found describe_folder(const Item *folder) {
    Found found = {.is_folder = true};
    bool is_model = false;
    const Items items = items_of(folder->path);
    for (size_t i = 0; i < items.count; i++) {
        const Item *item = &items.at[i];
        if (!found.config && strcasecmp(item->name, "config.pbtxt") == 0) found.config = copy_of(item->path);
        is_model |= found.config || version_of(item) >= 0 || ending_of(item->name, MODEL_ENDINGS);
    }
    items_free(items);
    if (is_model)
        found = (Found){name_of(folder, strlen(folder->name)), copy_of(folder->path), found.config, true,
                        .stamp = stamp_of(folder, 0)};
    return found;
}

static void found_free(const Found *found) {
    free(found->name);
    free(found->path);
    free(found->config);
    free(found->rival);
}

static void add(Founds *founds, Found found) {
    for (Found *other = founds->at; other < founds->at + founds->count; other++) {
        if (strcmp(other->name, found.name) != 0) continue;
        if (!other->rival) other->rival = copy_of(found.path);
        other->stamp += found.stamp;
        found_free(&found);
        return;
    }
    founds->at[founds->count++] = found;
}

bool folder_list(const char *folder, Founds *founds) {
    const Items items = items_of(folder);
    *founds = (Founds){cli_need(calloc(items.count + 1, sizeof(Found)))};
    for (size_t i = 0; i < items.count; i++) {
        const Item *item = &items.at[i];
        const Found found = is_folder(item)                        ? describe_folder(item)
                            : ending_of(item->name, MODEL_ENDINGS) ? describe_file(item, items)
                                                                   : (Found){};
        if (found.name) add(founds, found);
    }
    const bool read = items.at;
    items_free(items);
    return read;
}

const Found *found_named(const Founds *founds, const char *name) {
    for (size_t i = 0; i < founds->count; i++)
        if (strcmp(founds->at[i].name, name) == 0) return &founds->at[i];
    return nullptr;
}

void founds_free(Founds *founds) {
    for (size_t i = 0; i < founds->count; i++) found_free(&founds->at[i]);
    free(founds->at);
}

// Triton also takes a folder in the file's place, for a model with external data.
static void find_file(const char *folder, const char *wanted, int depth, Edition *edition) {
    const Items items = items_of(folder);
    const Item *chosen = nullptr;
    size_t candidates = 0;
    for (size_t i = 0; i < items.count; i++) {
        const Item *item = &items.at[i];
        const bool named = strcasecmp(item->name, wanted ? wanted : "model.onnx") == 0;
        if (!named && (wanted || !ending_of(item->name, MODEL_ENDINGS))) continue;
        chosen = item;
        candidates = named ? 1 : candidates + 1;
        if (named) break;
    }
    if (candidates != 1)
        edition->why = candidates ? "its folder has several models; name one with default_model_filename"
                       : wanted   ? "its folder lacks the file that default_model_filename names"
                                  : "its folder has no ONNX or engine file";
    else if (is_folder(chosen) && !depth)
        find_file(chosen->path, nullptr, 1, edition);
    else
        edition->path = copy_of(chosen->path);
    items_free(items);
}

static bool is_allowed(const Config *config, int64_t version) {
    for (size_t i = 0; i < json_array_size(config->versions); i++) {
        int64_t number;
        if (pbtxt_integer(json_array_get(config->versions, i), &number) && number == version) return true;
    }
    return !config->versions;
}

static int newest_first(const void *first, const void *second) {
    const Edition *a = first, *b = second;
    return (a->number < b->number) - (a->number > b->number);
}

Edition *folder_editions(const Found *found, const Config *config, size_t *count) {
    const Items items = found->is_folder ? items_of(found->path) : (Items){};
    Edition *editions = cli_need(calloc(items.count + 1, sizeof *editions));
    Stamp shared = 0;
    size_t versions = *count = 0;
    // Triton skips a folder such as 03, so its users put a version aside in that way.
    bool any_plain = false;
    for (size_t i = 0; i < items.count; i++) any_plain |= version_of(&items.at[i]) >= 0 && !is_padded(&items.at[i]);
    for (size_t i = 0; i < items.count; i++) {
        const Item *item = &items.at[i];
        const int64_t number = version_of(item);
        versions += number >= 0;
        if (number < 0) shared += stamp_of(item, 1);
        if (number < 0 || (any_plain && is_padded(item)) || !is_allowed(config, number)) continue;
        editions[*count] = (Edition){number, .stamp = stamp_of(item, 1)};
        find_file(item->path, config->filename, 0, &editions[(*count)++]);
    }
    items_free(items);
    if (!versions) {
        editions[(*count)++] = (Edition){1, found->is_folder ? nullptr : copy_of(found->path), .stamp = found->stamp};
        if (found->is_folder) find_file(found->path, config->filename, 0, editions);
    }
    for (size_t i = 0; i < *count; i++) editions[i].stamp += shared;
    qsort(editions, *count, sizeof *editions, newest_first);
    return editions;
}

Stamp folder_stamp(const char *folder, const char *name, int64_t version) {
    static const Config any = {};
    Founds founds;
    (void)folder_list(folder, &founds);
    const Found *found = found_named(&founds, name);
    size_t count = 0;
    Edition *editions = found ? folder_editions(found, &any, &count) : nullptr;
    Stamp stamp = 0;
    for (size_t i = 0; i < count; i++) {
        if (editions[i].number == version) stamp = editions[i].stamp;
        free(editions[i].path);
    }
    free(editions);
    founds_free(&founds);
    return stamp;
}
