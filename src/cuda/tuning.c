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
// By default a class's limit follows from its steps, and its choice serves models where it has more or fewer.
enum { IN_ENGINE = 0, BY_LAYERS = MOST_CANDIDATES + 1 };

static size_t candidates_of(const Class *class, size_t limit) {
    if (limit != BY_LAYERS) return limit;
    return class->steps.count < MANY_LAYERS || class->steps.count > MOST_LAYERS ? CANDIDATES : CANDIDATES_FOR_MANY;
}

static Key choice_key(const Builder *builder, const Class *class, size_t limit) {
    const uint64_t multiprocessors =
        (uint64_t)builder->card->target.multiprocessors; // a partitioned card keeps its name
    Key key = key_with_number(builder->compiler.key, multiprocessors);
    if (limit != IN_ENGINE) key = key_with_number(key, builder->card->target.wgmma);
    for (size_t i = 0; i < builder->plan->size_count; i++)
        key = key_with_number(key, (uint64_t)builder->plan->usual_sizes[i]);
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

static Bytes find_choice(const Builder *builder, const Class *class, size_t limit) {
    const Key key = choice_key(builder, class, limit);
    if (limit == IN_ENGINE) return entries_find(builder->card->device.carried, key);
    return cache_read(builder->pool, builder->compiler.cache, CACHE_CHOICES, key);
}

// Takes the choices that were made before, and leaves in `classes` those that have none.
static Status recall(Builder *builder, Classes *classes, size_t limit) {
    Remembered *found = NEW_ARRAY(builder->pool, Remembered, classes->count);
    for (size_t i = 0; i < classes->count; i++) {
        const Bytes entry = find_choice(builder, classes->at[i], limit);
        found[i].index = MOST_CANDIDATES;
        if (entry.size == sizeof *found) memcpy(&found[i], entry.at, sizeof *found);
        if (found[i].index < MOST_CANDIDATES) builder_want(builder, classes->at[i], found[i].index, found[i].index + 1);
    }
    TRY(builder_generate(builder));

    Classes open = {};
    for (size_t i = 0; i < classes->count; i++) {
        Class *class = classes->at[i];
        if (found[i].index < class_count(builder, class, MOST_CANDIDATES) &&
            key_equals(recipe_key(class_recipes(builder, class).at[found[i].index]), found[i].recipe))
            builder_choose(builder, class, found[i].index);
        else
            PUSH(builder->pool, open, class);
    }
    *classes = open;
    return STOKER_OK;
}

static Status widen(Builder *builder, Classes classes, size_t limit) {
    FOR_EACH (class, classes) builder_want(builder, *class, 0, candidates_of(*class, limit));
    return builder_generate(builder);
}

static Status choose_fastest(Builder *builder, Classes classes, size_t limit) {
    TRY(recall(builder, &classes, limit));
    TRY(widen(builder, classes, limit));
    Contests contests = {};
    FOR_EACH (class, classes) {
        const size_t count = class_count(builder, *class, candidates_of(*class, limit));
        if (count > 1) PUSH(builder->pool, contests, (Contest){*class, count});
    }
    if (contests.count) TRY(tune(builder, contests));
    // A class with one recipe is remembered too, so that the next build misses nothing.
    FOR_EACH (class, classes)
        cache_write(builder->pool, builder->compiler.cache, CACHE_CHOICES, choice_entry(builder, *class, limit));
    return STOKER_OK;
}

static Status choose_at_random(Builder *builder, Classes classes, uint64_t seed) {
    TRY(widen(builder, classes, CANDIDATES_FOR_MANY));
    FOR_EACH (class, classes)
        builder_choose(builder, *class,
                       key_with_number((*class)->key, seed).low % class_count(builder, *class, CANDIDATES_FOR_MANY));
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
    const bool flexible = builder->plan->size_count;
    if (flexible && !builder->plan->opt_sizes) return STOKER_OK; // it is made anew whenever a size passes its bound
    Classes open = builder->classes;
    TRY(recall(builder, &open, IN_ENGINE));
    const char *mode = getenv("STOKER_TUNING");
    uint64_t number;
    if (!mode || !*mode || strcmp(mode, "full") == 0)
        return choose_fastest(builder, open, flexible ? CANDIDATES_FOR_TIER : BY_LAYERS);
    if (strcmp(mode, "off") == 0) return STOKER_OK;
    if (number_after(mode, "random:", &number)) return choose_at_random(builder, open, number);
    if (number_after(mode, "full:", &number) && number >= 1 && number <= MOST_CANDIDATES)
        return choose_fastest(builder, open, number);
    return FAIL(STOKER_INVALID, "STOKER_TUNING is '%s', but must be off, full, full:N (1 to %d) or random:SEED", mode,
                MOST_CANDIDATES);
}
