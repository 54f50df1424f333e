// A sort is a TopK step that keeps everything, and a search is a binary one, spelt out in a map.
#include "graph/operators/ordering.h"

#include "graph/operators/elementwise.h"
#include "graph/operators/running.h"
#include "graph/operators/selection.h"

Status ordering_sort(Lowering *lowering, Buffer *x, int axis, Sorted *sorted) {
    Buffer *results[2];
    TRY(selection_top_k(lowering, x, axis, x->dims[axis], true, results));
    for (size_t i = 0; i < COUNT_OF(results); i++) {
        const Domain all = lower_domain_like(lowering, x);
        results[i] = lower_map(lowering, results[i]->type, &all, lower_read(lowering, results[i], all.index));
    }
    *sorted = (Sorted){axis, results[TOP_K_VALUES], results[TOP_K_INDICES]};
    return STOKER_OK;
}

static Ex comes_before(Ex a, Ex b) { return ex_or(ex_less(a, b), ex_and(ex_is_nan(b), ex_equal(a, a))); }

Ex ordering_search(Lowering *lowering, Buffer *sorted, const Ex *index, int axis, Ex value) {
    const Ex length = lower_extent(lowering, sorted, axis);
    Ex count = ex_integer(lowering->exprs, 0);
    for (int bit = 63 - __builtin_clzll((uint64_t)sorted->dims[axis]); bit >= 0; bit--) {
        const Ex further = ex_min(ex_plus(count, INT64_C(1) << bit), length);
        const Ex last = rule_read_at(lowering, sorted, index, axis, ex_plus(further, -1));
        count = ex_select(comes_before(last, value), further, count);
    }
    return count;
}

// Flags are counted a word at a time, which leaves few totals to add up and to search.
enum { WORD_BITS = 64 };

static Ex ones_below(Ex word, Ex bit) {
    return ex_apply(EX_COMMON_BITS, word, ex_plus(ex_apply(EX_SHIFT_LEFT, ex_like(bit, 1), bit), -1));
}

static Ex all_ones_in(Ex word) { return ones_below(word, ex_like(word, WORD_BITS)); }

static Buffer *pack_flags(Lowering *lowering, Buffer *flags) {
    const Ex length = lower_extent(lowering, flags, 0);
    const Domain all = lower_domain_over(1, (Ex[]){ex_divide_up(length, WORD_BITS)});
    const Ex bit = ex_variable(lowering->exprs, min64(flags->dims[0], WORD_BITS));
    const Ex place = ex_add(ex_times(all.index[0], WORD_BITS), bit);
    const Ex flag = ex_select(ex_less(place, length), lower_read(lowering, flags, &place), ex_like(place, 0));
    Buffer *words =
        lower_map(lowering, STOKER_INT64, &all, ex_reduce(REDUCE_SUM, ex_apply(EX_SHIFT_LEFT, flag, bit), 1, &bit));
    words->kept = true;
    return words;
}

static Ex count_before_word(Lowering *lowering, const Listed *listed, Ex number, Ex word) {
    const Ex through = lower_read(lowering, listed->counts, &number);
    return ex_sub(through, all_ones_in(word));
}

Ex ordering_count_before(Lowering *lowering, const Listed *listed, Ex place) {
    const Ex number = ex_divide_by(place, WORD_BITS), word = lower_read(lowering, listed->words, &number);
    const Ex before = count_before_word(lowering, listed, number, word);
    return ex_add(before, ones_below(word, ex_modulo_by(place, WORD_BITS)));
}

// The place of the flag that has `rank` set ones before it.
static Ex find_flag(Lowering *lowering, const Listed *listed, Ex rank) {
    const Ex number = ordering_search(lowering, listed->counts, &rank, 0, ex_plus(rank, 1));
    Ex bit = ex_like(rank, 0);
    const Ex word = lower_read(lowering, listed->words, &number);
    const Ex within = ex_sub(rank, count_before_word(lowering, listed, number, word));
    for (int step = WORD_BITS / 2; step; step /= 2) {
        const Ex further = ex_plus(bit, step);
        bit = ex_select(ex_less(within, ones_below(word, further)), bit, further);
    }
    return ex_add(ex_times(number, WORD_BITS), bit);
}

Listed ordering_list(Lowering *lowering, Buffer *flags, Ex measured) {
    const Type type = flags->dims[0] > INT32_MAX - (2 * WORD_BITS) ? STOKER_INT64 : STOKER_INT32;
    Listed listed = {pack_flags(lowering, flags)};
    const Domain all = lower_domain_like(lowering, listed.words);
    Buffer *ones = lower_map(lowering, type, &all, all_ones_in(lower_read(lowering, listed.words, all.index)));
    listed.counts = running_totals(lowering, (Running){.reduction = REDUCE_SUM, .type = type}, ones);
    listed.counts->kept = true;
    const Ex length = all.extents[0], none = ex_like(length, 0);
    lower_measure(lowering, measured,
                  ex_select(ex_not(length), none, lower_read(lowering, listed.counts, (Ex[]){ex_plus(length, -1)})));
    const Domain set = lower_domain_over(1, (Ex[]){ex_import(lowering->exprs, measured)});
    listed.places = lower_map(lowering, type, &set, find_flag(lowering, &listed, set.index[0]));
    return listed;
}
