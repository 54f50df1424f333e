// The best scores of each row that pass a threshold.
//
// A step gives a row to one GPU block and needs scratch for all of it, so a long row is first cut into runs, by maps
// that the whole card shares. The best K scores lie in the K runs with the best peaks, and only those are searched.
#include <math.h>

#include "graph/operators/selection.h"

enum {
    FEW_SCORES = 1 << 16, // in all rows: too few to be worth the extra steps
    MAX_RUNS = 1 << 24    // a run's number is sorted as a float
};

static Ex or_nothing(Ex condition, Ex score) { return ex_select(condition, score, ex_like(score, -INFINITY)); }

Ex shortlist_has(Lowering *lowering, const Shortlist *list, Ex row, Ex rank) {
    return ex_less(rank, lower_read(lowering, list->counts, &row));
}

Ex shortlist_place(Lowering *lowering, const Shortlist *list, Ex row, Ex rank) {
    return ex_clamp(lower_read(lowering, list->places, (Ex[]){row, rank}), 0, list->length - 1);
}

Ex shortlist_score(Lowering *lowering, const Shortlist *list, Buffer *scores, Ex row, Ex rank) {
    const Ex score = lower_read(lowering, scores, (Ex[]){row, shortlist_place(lowering, list, row, rank)});
    return or_nothing(shortlist_has(lowering, list, row, rank), score);
}

static Status sort_passing(Lowering *lowering, Buffer *scores, float threshold, int64_t most, Shortlist *list) {
    const Suppression job = {scores, .score_threshold = selection_threshold(lowering, threshold), .most = most};
    Buffers results;
    TRY(selection_suppress(lowering, &job, &results));
    *list = (Shortlist){results.at[NMS_KEPT], results.at[NMS_COUNTS], scores->dims[1]};
    return STOKER_OK;
}

// The last run may reach past the row's end.
static Ex score_at(Lowering *lowering, Buffer *scores, Ex row, Ex place) {
    return or_nothing(ex_within(place, scores->dims[1]), lower_read(lowering, scores, (Ex[]){row, place}));
}

static Buffer *find_peaks(Lowering *lowering, Buffer *scores, int64_t run) {
    const Domain runs = lower_domain(lowering, 2, (int64_t[]){scores->dims[0], ceil_div(scores->dims[1], run)});
    const Ex member = ex_variable(lowering->exprs, run);
    const Ex score = score_at(lowering, scores, runs.index[0], ex_add(ex_times(runs.index[1], run), member));
    const Ex number = or_nothing(ex_equal(score, score), score); // a NaN would hide the rest of its run
    return lower_map(lowering, STOKER_FLOAT32, &runs, ex_reduce(REDUCE_MAX, number, 1, &member));
}

// Puts the entries back in the row's order, so that ties among their members go to the lowest index.
static Status sort_by_place(Lowering *lowering, Shortlist *list) {
    const Domain all = lower_domain(lowering, 2, list->places->dims);
    const Ex row = all.index[0], rank = all.index[1];
    const Ex key = ex_convert(ex_times(shortlist_place(lowering, list, row, rank), -1), FLOAT);
    Buffer *keys = lower_map(lowering, STOKER_FLOAT32, &all, or_nothing(shortlist_has(lowering, list, row, rank), key));
    Shortlist order;
    TRY(sort_passing(lowering, keys, -INFINITY, all.dims[1], &order));

    const Domain out = lower_domain(lowering, 2, all.dims);
    const Ex old_rank = shortlist_place(lowering, &order, out.index[0], out.index[1]);
    list->places = lower_map(lowering, STOKER_INT32, &out, shortlist_place(lowering, list, out.index[0], old_rank));
    return STOKER_OK;
}

// The column of member number `member` of the listed runs, laid end to end.
static Ex member_place(Lowering *lowering, const Shortlist *runs, int64_t run, Ex row, Ex member) {
    const Ex number = shortlist_place(lowering, runs, row, ex_divide_by(member, run));
    return ex_add(ex_times(number, run), ex_modulo_by(member, run));
}

Status shortlist_best(Lowering *lowering, Buffer *scores, float threshold, int64_t most, Shortlist *list) {
    const int64_t rows = scores->dims[0], length = scores->dims[1];
    most = min64(most, length);
    // This makes the two searches equally long.
    const int64_t run = max64(llround(sqrt((double)length / (double)most)), ceil_div(length, MAX_RUNS));
    if (scores->length <= FEW_SCORES || length <= SHARED_ELEMENTS || length > MAX_SELECTION_LENGTH ||
        length < 2 * run * most)
        return sort_passing(lowering, scores, threshold, most, list);

    Shortlist runs;
    TRY(sort_passing(lowering, find_peaks(lowering, scores, run), threshold, most, &runs));
    TRY(sort_by_place(lowering, &runs));

    const Domain members = lower_domain(lowering, 2, (int64_t[]){rows, most * run});
    const Ex row = members.index[0], member = members.index[1];
    const Ex score = score_at(lowering, scores, row, member_place(lowering, &runs, run, row, member));
    const Ex listed = shortlist_has(lowering, &runs, row, ex_divide_by(member, run));
    Shortlist best;
    TRY(sort_passing(lowering, lower_map(lowering, STOKER_FLOAT32, &members, or_nothing(listed, score)), threshold,
                     most, &best));

    const Domain out = lower_domain(lowering, 2, best.places->dims);
    const Ex winner = shortlist_place(lowering, &best, out.index[0], out.index[1]);
    const Ex place = member_place(lowering, &runs, run, out.index[0], winner);
    *list = (Shortlist){lower_map(lowering, STOKER_INT32, &out, place), best.counts, length};
    return STOKER_OK;
}
