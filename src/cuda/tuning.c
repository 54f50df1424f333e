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

static Key choice_key(const Builder *builder, const Class *class, size_t limit) {
    Key key = key_with_text(builder->compiler.key, STOKER_VERSION);
    key = key_with_number(key, (uint64_t)builder->card->target.multiprocessors); // a partitioned card keeps its name
    return key_with_number(key_with_bytes(key, &class->key, sizeof class->key), limit);
}

static Status recall(Builder *builder, const char *folder, const Class *class, size_t limit, bool *found) {
    *found = false;
    const Bytes entry = cache_read(builder->pool, folder, choice_key(builder, class, limit));
    Remembered remembered;
    if (entry.size != sizeof remembered) return STOKER_OK;
    memcpy(&remembered, entry.at, sizeof remembered);
    if (remembered.index >= limit) return STOKER_OK;

    size_t count;
    TRY(builder_widen(builder, class, remembered.index + 1, &count));
    if (remembered.index >= count) return STOKER_OK;
    const Key recipe = recipe_key(class_recipes(builder, class).at[remembered.index]);
    *found = recipe.high == remembered.recipe.high && recipe.low == remembered.recipe.low;
    if (*found) builder_choose(builder, class, remembered.index);
    return STOKER_OK;
}

static void remember(const Builder *builder, const char *folder, const Class *class, size_t limit) {
    const size_t step = class->steps.at[0];
    const Remembered remembered = {builder->choices[step].chosen, recipe_key(builder_chosen(builder, step))};
    cache_write(builder->pool, folder, choice_key(builder, class, limit),
                (Bytes){(const unsigned char *)&remembered, sizeof remembered});
}

static Status choose_fastest(Builder *builder, size_t limit) {
    const char *folder = cache_folder(builder->pool, "choices");
    Contests contests = {};
    FOR_EACH (class, builder->classes) {
        bool found;
        TRY(recall(builder, folder, *class, limit, &found));
        if (found) continue;
        size_t count;
        TRY(builder_widen(builder, *class, limit, &count));
        if (count > 1) PUSH(builder->pool, contests, (Contest){*class, count});
    }
    if (!contests.count) return STOKER_OK;
    TRY(tune(builder, contests));
    FOR_EACH (contest, contests) remember(builder, folder, contest->class, limit);
    return STOKER_OK;
}

static Status choose_at_random(Builder *builder, uint64_t seed) {
    FOR_EACH (class, builder->classes) {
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
    const char *mode = getenv("STOKER_TUNING");
    uint64_t number;
    if (!mode || !*mode || strcmp(mode, "full") == 0) return choose_fastest(builder, CANDIDATES);
    if (strcmp(mode, "off") == 0) return STOKER_OK;
    if (number_after(mode, "random:", &number)) return choose_at_random(builder, number);
    if (number_after(mode, "full:", &number) && number >= 1 && number <= MOST_CANDIDATES)
        return choose_fastest(builder, number);
    return FAIL(STOKER_INVALID, "STOKER_TUNING is '%s', but must be off, full, full:N (1 to %d) or random:SEED", mode,
                MOST_CANDIDATES);
}
