// Detections in three stages: a shortlist of each list of candidates, NMS on the shortlists, and, where every class has
// a list, a shortlist of all their survivors. Only shortlisted boxes are decoded.
#include "graph/operators/detections.h"

#include <math.h>

// Boxes

// A box's two numbers along one axis.
typedef struct {
    Ex first, second;
} Span;

static Span read_span(Lowering *lowering, Buffer *boxes, Candidate candidate, Ex axis) {
    Ex index[] = {candidate.image, candidate.box, candidate.class, nullptr};
    index[boxes->rank - 1] = axis;
    const Ex first = lower_read(lowering, boxes, index);
    index[boxes->rank - 1] = ex_plus(axis, 2);
    return (Span){first, lower_read(lowering, boxes, index)};
}

static Span in_order(Span span) { return (Span){ex_min(span.first, span.second), ex_max(span.first, span.second)}; }

static Span decode(Span box, Span anchor, bool centred) {
    if (centred)
        return (Span){ex_add(ex_mul(box.first, anchor.second), anchor.first),
                      ex_mul(anchor.second, ex_apply(EX_EXP, box.second, nullptr))};
    box = in_order(box);
    anchor = in_order(anchor);
    return (Span){ex_add(box.first, anchor.first), ex_add(box.second, anchor.second)};
}

static Span corners_of(Lowering *lowering, const Geometry *geometry, Candidate candidate, Ex field) {
    const Ex axis = ex_modulo_by(field, 2);
    Span span = read_span(lowering, geometry->boxes, candidate, axis);
    if (geometry->anchors)
        span = decode(span, read_span(lowering, geometry->anchors, candidate, axis), geometry->centred);
    if (!geometry->centred) return span;
    const Ex half = ex_mul(span.second, ex_like(span.second, 0.5));
    return (Span){ex_sub(span.first, half), ex_add(span.first, half)};
}

static Ex end_of(Span span, Ex field) { return ex_select(ex_within(field, 2), span.first, span.second); }

Ex geometry_corner(Lowering *lowering, const Geometry *geometry, Candidate candidate, Ex field) {
    return end_of(corners_of(lowering, geometry, candidate, field), field);
}

Ex geometry_outline(Lowering *lowering, const Geometry *geometry, Candidate candidate, Ex field) {
    Span span = corners_of(lowering, geometry, candidate, field);
    if (geometry->any_order) span = in_order(span);
    if (geometry->inclusive) span.second = ex_add(span.second, ex_like(span.second, 1));
    if (!geometry->any_order) span.second = ex_max(span.first, span.second);
    return end_of(span, field);
}

// Lists

static int64_t class_count(const Search *search) { return search->scores->dims[2]; }

static int64_t lists_per_image(const Search *search) { return search->pooled ? 1 : class_count(search); }

static Candidate pair_at(const Search *search, Ex image, Ex pair) {
    const int64_t classes = max64(class_count(search), 1);
    return (Candidate){image, ex_divide_by(pair, classes), ex_modulo_by(pair, classes)};
}

static Candidate candidate_at(const Search *search, Ex list, Ex place) {
    if (search->pooled) return pair_at(search, list, place);
    return (Candidate){ex_divide_by(list, class_count(search)), place, ex_modulo_by(list, class_count(search))};
}

static Ex score_of(Lowering *lowering, const Search *search, Candidate candidate) {
    const Ex index[] = {candidate.image, candidate.box, candidate.class, ex_integer(lowering->exprs, 0)};
    return lower_read(lowering, search->scores, index);
}

// The scores, a list a row.
static Buffer *list_scores(Lowering *lowering, const Search *search) {
    const int64_t lists = search->scores->dims[0] * lists_per_image(search);
    const Domain all = lower_domain(lowering, 2, (int64_t[]){lists, search->scores->length / lists});
    const Candidate candidate = candidate_at(search, all.index[0], all.index[1]);
    Ex score = score_of(lowering, search, candidate);
    if (search->background >= 0 && search->background < class_count(search)) {
        const Ex background = ex_equal(candidate.class, ex_integer(lowering->exprs, search->background));
        score = ex_select(background, ex_like(score, -INFINITY), score);
    }
    return lower_map(lowering, STOKER_FLOAT32, &all, score);
}

// Where the candidate that NMS knows as `rank` stands in its list. A list that is short enough has no shortlist.
static Ex place_in_list(Lowering *lowering, const Shortlist *best, Ex list, Ex rank) {
    return best->places ? shortlist_place(lowering, best, list, rank) : rank;
}

static Buffer *list_boxes(Lowering *lowering, const Search *search, const Shortlist *best, const int64_t *dims) {
    const Buffer *given = search->geometry.boxes;
    const bool alike = !best->places && (given->rank == 3 || given->dims[2] == 1); // in every list of an image
    const int64_t sharing = alike ? lists_per_image(search) : 1;
    const Domain all = lower_domain(lowering, 3, (int64_t[]){dims[0] / sharing, dims[1], 4});
    const Ex list = ex_times(all.index[0], sharing);
    const Candidate candidate = candidate_at(search, list, place_in_list(lowering, best, list, all.index[1]));
    return lower_map(lowering, STOKER_FLOAT32, &all,
                     geometry_outline(lowering, &search->geometry, candidate, all.index[2]));
}

static Buffer *list_classes(Lowering *lowering, const Search *search, const Shortlist *best, const int64_t *dims) {
    if (!search->pooled || search->agnostic || class_count(search) == 1) return nullptr;
    const Domain all = lower_domain(lowering, 2, dims);
    const Ex place = place_in_list(lowering, best, all.index[0], all.index[1]);
    return lower_map(lowering, STOKER_INT32, &all, candidate_at(search, all.index[0], place).class);
}

static Status suppress_lists(Lowering *lowering, const Search *search, Buffer *scores, Shortlist *survivors) {
    const int64_t length = scores->dims[1], dims[] = {scores->dims[0], min64(length, search->considered)};
    Shortlist best = {};
    if (dims[1] < length) {
        TRY(shortlist_best(lowering, scores, search->score_threshold, dims[1], &best));
        const Domain all = lower_domain(lowering, 2, dims);
        scores = lower_map(lowering, STOKER_FLOAT32, &all,
                           shortlist_score(lowering, &best, scores, all.index[0], all.index[1]));
    }
    const Suppression job = {
        .scores = scores,
        .boxes = list_boxes(lowering, search, &best, dims),
        .classes = list_classes(lowering, search, &best, dims),
        .score_threshold = selection_threshold(lowering, search->score_threshold),
        .iou_threshold = selection_threshold(lowering, search->iou_threshold),
        .most = min64(dims[1], search->kept),
        .iou_rule = search->iou_rule,
    };
    Buffers results;
    TRY(selection_suppress(lowering, &job, &results));
    const Shortlist kept = {results.at[NMS_KEPT], results.at[NMS_COUNTS], dims[1]};
    const Domain out = lower_domain(lowering, 2, kept.places->dims);
    const Ex rank = shortlist_place(lowering, &kept, out.index[0], out.index[1]);
    const Ex place = place_in_list(lowering, &best, out.index[0], rank);
    *survivors = (Shortlist){lower_map(lowering, STOKER_INT32, &out, place), kept.counts, length};
    return STOKER_OK;
}

// The best of the survivors of all an image's classes. Of equal scores, the lowest class is first.
static Status merge_classes(Lowering *lowering, const Search *search, Buffer *scores, const Shortlist *survivors,
                            Shortlist *found) {
    const int64_t classes = class_count(search), most = survivors->places->dims[1];
    const Domain all = lower_domain(lowering, 2, (int64_t[]){search->scores->dims[0], classes * most});
    const Ex list = ex_add(ex_times(all.index[0], classes), ex_divide_by(all.index[1], most));
    const Ex score = shortlist_score(lowering, survivors, scores, list, ex_modulo_by(all.index[1], most));
    Shortlist best;
    TRY(shortlist_best(lowering, lower_map(lowering, STOKER_FLOAT32, &all, score), search->score_threshold,
                       search->kept, &best));

    const Domain out = lower_domain(lowering, 2, best.places->dims);
    const Ex winner = shortlist_place(lowering, &best, out.index[0], out.index[1]), class = ex_divide_by(winner, most);
    const Ex its_list = ex_add(ex_times(out.index[0], classes), class);
    const Ex box = shortlist_place(lowering, survivors, its_list, ex_modulo_by(winner, most));
    Buffer *pairs = lower_map(lowering, STOKER_INT64, &out, ex_add(ex_times(box, classes), class));
    *found = (Shortlist){pairs, best.counts, survivors->length * classes};
    return STOKER_OK;
}

Status detections_find(Lowering *lowering, const Search *search, Shortlist *found) {
    if (!search->scores->length) {
        const Domain images = lower_domain(lowering, 1, search->scores->dims);
        Buffer *none = buffer_create(lowering->pool, STOKER_INT32, 2, (int64_t[]){images.dims[0], 0});
        *found = (Shortlist){none, lower_map(lowering, STOKER_INT32, &images, ex_integer(lowering->exprs, 0)), 1};
        return STOKER_OK;
    }
    Buffer *scores = list_scores(lowering, search);
    if (lists_per_image(search) == 1) return suppress_lists(lowering, search, scores, found);
    Shortlist survivors;
    TRY(suppress_lists(lowering, search, scores, &survivors));
    return merge_classes(lowering, search, scores, &survivors, found);
}

Detection detections_at(Lowering *lowering, const Search *search, const Shortlist *found, Ex image, Ex rank) {
    const Ex listed = ex_clamp(rank, 0, max64(found->places->dims[1] - 1, 0));
    const Candidate candidate = pair_at(search, image, shortlist_place(lowering, found, image, listed));
    return (Detection){candidate, shortlist_has(lowering, found, image, rank), score_of(lowering, search, candidate)};
}
