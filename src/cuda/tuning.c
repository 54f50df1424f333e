// The tuning modes and the cache of choices. tuner.c does the timing.
#include "cuda/tuning.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_CANDIDATES = 1024 };

// A cache entry. The recipe's key shows when the generator has changed its list since.
typedef struct {
    uint64_t index;
    Key recipe;
} Remembered;

// An engine file's choices hold in every mode, or a mode could make it compile. So they have no limit in their keys.
enum { IN_ENGINE = 0 };

static Key choice_key(const Builder *builder, const Class *class, size_t limit) {
    const uint64_t multiprocessors =
        (uint64_t)builder->card->target.multiprocessors; // a partitioned card keeps its name
    const Key key = key_with_number(builder->compiler.key, multiprocessors);
    return key_with_number(key_with_bytes(key, &class->key, sizeof class->key), limit);
}

static Entry choice_entry(const Builder *builder, const Class *class, size_t limit) {
    const size_t step = class->steps.at[0];
    Remembered *remembered = NEW(builder->pool, Remembered);
    *remembered = (Remembered){builder->choices[step].chosen, recipe_key(builder_chosen(builder, step))};
    return (Entry){choice_key(builder, class, limit), {(const unsigned char *)remembered, sizeof *remembered}};
}

void keep_choices(Pool *pool, const Builder *builder, Entries *entries) {
    FOR_EACH (class, builder->classes) entries_keep(pool, entries, choice_entry(builder, *class, IN_ENGINE));
}

static Status recall(Builder *builder, const Class *class, Bytes entry, bool *found) {
    *found = false;
    Remembered remembered;
    if (entry.size != sizeof remembered) return STOKER_OK;
    memcpy(&remembered, entry.at, sizeof remembered);
    if (remembered.index >= MOST_CANDIDATES) return STOKER_OK;

    size_t count;
    TRY(builder_widen(builder, class, remembered.index + 1, &count));
    if (remembered.index >= count) return STOKER_OK;
    *found = key_equals(recipe_key(class_recipes(builder, class).at[remembered.index]), remembered.recipe);
    if (*found) builder_choose(builder, class, remembered.index);
    return STOKER_OK;
}

// Takes the engine file's choices, and lists the classes that it has none for.
static Status choose_as_carried(Builder *builder, Classes *open) {
    FOR_EACH (class, builder->classes) {
        bool found;
        const Bytes entry = entries_find(builder->card->device.carried, choice_key(builder, *class, IN_ENGINE));
        TRY(recall(builder, *class, entry, &found));
        if (!found) PUSH(builder->pool, *open, *class);
    }
    return STOKER_OK;
}

static Status choose_fastest(Builder *builder, Classes classes, size_t limit) {
    Cache *cache = builder->compiler.cache;
    Classes missed = {};
    Contests contests = {};
    FOR_EACH (class, classes) {
        bool found;
        const Bytes entry = cache_read(builder->pool, cache, CACHE_CHOICES, choice_key(builder, *class, limit));
        TRY(recall(builder, *class, entry, &found));
        if (found) continue;
        PUSH(builder->pool, missed, *class);
        size_t count;
        TRY(builder_widen(builder, *class, limit, &count));
        if (count > 1) PUSH(builder->pool, contests, (Contest){*class, count});
    }
    if (contests.count) TRY(tune(builder, contests));
    // A class with one recipe is remembered too, so that the next build misses nothing.
    FOR_EACH (class, missed) cache_write(builder->pool, cache, CACHE_CHOICES, choice_entry(builder, *class, limit));
    return STOKER_OK;
}

static Status choose_at_random(Builder *builder, Classes classes, uint64_t seed) {
    FOR_EACH (class, classes) {
        size_t count;
        TRY(builder_widen(builder, *class, CANDIDATES, &count));
        builder_choose(builder, *class, key_with_number((*class)->key, seed).low % count);
    }
    return STOKER_OK;
}

// Whether `text` is `prefix` and then a decimal number.
static bool number_after(const char *text, const char *prefix, uint64_t *number) {
    const size_t length = strlen(prefix);
    if (strncmp(text, prefix, length) != 0 || !strspn(text + length, "0123456789")) return false;
    char *end;
    errno = 0;
    *number = strtoull(text + length, &end, 10);
    return !errno && !*end;
}

Status choose_recipes(Builder *builder) {
    Classes open = {};
    TRY(choose_as_carried(builder, &open));
    const char *mode = getenv("STOKER_TUNING");
    uint64_t number;
    if (!mode || !*mode || strcmp(mode, "full") == 0) return choose_fastest(builder, open, CANDIDATES);
    if (strcmp(mode, "off") == 0) return STOKER_OK;
    if (number_after(mode, "random:", &number)) return choose_at_random(builder, open, number);
    if (number_after(mode, "full:", &number) && number >= 1 && number <= MOST_CANDIDATES)
        return choose_fastest(builder, open, number);
    return FAIL(STOKER_INVALID, "STOKER_TUNING is '%s', but must be off, full, full:N (1 to %d) or random:SEED", mode,
                MOST_CANDIDATES);
}
