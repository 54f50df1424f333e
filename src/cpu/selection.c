// TopK and NMS on the host. Both order a row with a heap in the caller's scratch, since qsort() may allocate.
#include "cpu/selection.h"

#include <string.h>

#include "ops/selection.h"

typedef struct {
    uint64_t key; // least for the best element
    int index;
} Entry;

// The best entries offered so far, at most `room` of them. Once it is full it is a heap, with the worst at its root.
typedef struct {
    Entry *at;
    int count, room;
} Best;

static bool precedes(Entry a, Entry b) { return a.key < b.key || (a.key == b.key && a.index < b.index); }

static void sift_down(Entry *heap, int count, int hole, Entry entry) {
    for (int child = (2 * hole) + 1; child < count; child = (2 * hole) + 1) {
        if (child + 1 < count && precedes(heap[child], heap[child + 1])) child++;
        if (precedes(heap[child], entry)) break;
        heap[hole] = heap[child];
        hole = child;
    }
    heap[hole] = entry;
}

static void make_heap(Best *best) {
    for (int i = (best->count / 2) - 1; i >= 0; i--) sift_down(best->at, best->count, i, best->at[i]);
}

static void offer(Best *best, Entry entry) {
    if (best->count < best->room) {
        best->at[best->count++] = entry;
        if (best->count == best->room) make_heap(best);
    } else if (precedes(entry, best->at[0])) {
        sift_down(best->at, best->count, 0, entry);
    }
}

static void sort_best_first(Best *best) {
    if (best->count < best->room) make_heap(best);
    for (int last = best->count - 1; last > 0; last--) {
        const Entry moved = best->at[last];
        best->at[last] = best->at[0];
        sift_down(best->at, last, 0, moved);
    }
}

static Entry entry_at(const Selection *selection, Type type, const void *row, int index) {
    const uint64_t key = type == STOKER_FLOAT32   ? float_key(((const float *)row)[index])
                         : type == STOKER_FLOAT64 ? double_key(((const double *)row)[index])
                                                  : integer_key(((const int64_t *)row)[index]);
    return (Entry){selection->smallest ? key : ~key, index};
}

static void run_top_k(const Step *step, void *const *reads, void *const *writes, Entry *scratch) {
    const Selection *selection = step->settings;
    const Type type = step->reads.at[TOP_K_ROWS]->type;
    const size_t size = stoker_type_size(type);
    const char *row = reads[TOP_K_ROWS];
    const int length = *(const int *)reads[TOP_K_LENGTH];
    for (int64_t r = 0; r < selection->rows; r++, row += size * (size_t)selection->length) {
        Best best = {scratch, 0, selection->most};
        char *values = (char *)writes[TOP_K_VALUES] + (size * (size_t)(r * selection->most));
        int64_t *indices = (int64_t *)writes[TOP_K_INDICES] + (r * selection->most);
        for (int i = 0; i < length; i++) offer(&best, entry_at(selection, type, row, i));
        sort_best_first(&best);
        for (int i = 0; i < best.count; i++) {
            values = mempcpy(values, row + (size * (size_t)best.at[i].index), size);
            *indices++ = best.at[i].index;
        }
    }
}

typedef struct {
    Box box;
    int class;
} Survivor;

static bool is_suppressed(Survivor candidate, const Survivor *survivors, int count, IouRule rule, float threshold) {
    for (int i = 0; i < count; i++)
        if (survivors[i].class == candidate.class && boxes_overlap(survivors[i].box, candidate.box, rule, threshold))
            return true;
    return false;
}

// Gives the number of indices that it wrote to `kept`.
static int suppress_row(const Selection *selection, void *const *reads, int64_t row, int32_t *kept, void *scratch) {
    const int64_t length = selection->length;
    const float *scores = (const float *)reads[NMS_SCORES] + (row * length);
    const int32_t *classes = reads[NMS_CLASSES];
    const float score_threshold = *(const float *)reads[NMS_SCORE_THRESHOLD];
    const float iou_threshold = *(const float *)reads[NMS_IOU_THRESHOLD];
    const int limit = kept_limit(*(const int64_t *)reads[NMS_LIMIT], selection->most);

    Survivor *survivors = scratch;
    const bool suppresses = threshold_suppresses(iou_threshold);
    Best best = {(Entry *)(survivors + selection->most), 0, suppresses ? selection->length : selection->most};
    for (int i = 0; i < length; i++)
        if (!selection->thresholded || scores[i] > score_threshold)
            offer(&best, entry_at(selection, STOKER_FLOAT32, scores, i));
    sort_best_first(&best);

    int count = 0;
    if (!suppresses) {
        for (; count < best.count && count < limit; count++) kept[count] = best.at[count].index;
        return count;
    }
    const float *boxes = (const float *)reads[NMS_BOXES] + (row / selection->rows_per_image * length * 4);
    for (int i = 0; i < best.count && count < limit; i++) {
        const int64_t index = best.at[i].index;
        const float *given = boxes + (4 * index);
        const Survivor candidate = {box_from(given[0], given[1], given[2], given[3], selection->centred),
                                    selection->by_class ? classes[(row * length) + index] : 0};
        if (is_suppressed(candidate, survivors, count, selection->iou_rule, iou_threshold)) continue;
        survivors[count] = candidate;
        kept[count++] = (int32_t)index;
    }
    return count;
}

static void run_nms(const Selection *selection, void *const *reads, void *const *writes, void *scratch) {
    int64_t total = 0;
    for (int64_t row = 0; row < selection->rows; row++) {
        int32_t *kept = (int32_t *)writes[NMS_KEPT] + (row * selection->most);
        const int count = suppress_row(selection, reads, row, kept, scratch);
        ((int32_t *)writes[NMS_COUNTS])[row] = count;
        if (!selection->packed) {
            memset(kept + count, 0, (size_t)(selection->most - count) * sizeof *kept);
            continue;
        }
        for (int i = 0; i < count; i++, total++)
            write_triple((long long *)writes[NMS_TRIPLES] + (3 * total), row, selection->rows_per_image, kept[i]);
    }
    if (selection->packed) *(int64_t *)writes[NMS_TOTAL] = total;
}

size_t selection_scratch_bytes(const Step *step) {
    const Selection *selection = step->settings;
    if (step->kind == STEP_TOP_K) return (size_t)selection->most * sizeof(Entry);
    return ((size_t)selection->most * sizeof(Survivor)) + ((size_t)selection->length * sizeof(Entry));
}

void selection_run(const Step *step, void *const *reads, void *const *writes, void *scratch) {
    if (step->kind == STEP_TOP_K)
        run_top_k(step, reads, writes, scratch);
    else
        run_nms(step->settings, reads, writes, scratch);
}
