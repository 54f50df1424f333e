// What TopK and NMS steps compute. Like scalar.h, this is compiled by GCC and by NVRTC.
//
// Both work on the rows of a dense tensor, and take a row's elements in one order: the best first, and of equal ones
// the lowest index. NaN is greater than every number, and -0 equals 0. So a result never depends on timing or device.
#pragma once

#include "ops/scalar.h"

// STEP_TOP_K reads rows of float32, float64 or int64. For each it writes `most` values of that type, and their int64
// indices. One int32 says how much of each row counts; if that is less than `most`, so is what is written.
enum { TOP_K_ROWS, TOP_K_LENGTH };
enum { TOP_K_VALUES, TOP_K_INDICES, TOP_K_SCRATCH };

// STEP_NMS takes each row's boxes in order, and keeps those that no box kept earlier overlaps by more than the IoU
// threshold, up to the limit. An operand that the settings leave out is there, but is not read.
enum {
    NMS_SCORES,          // float32[rows, length]
    NMS_BOXES,           // float32[rows / rows_per_image, length, 4]
    NMS_CLASSES,         // int32[rows, length]
    NMS_SCORE_THRESHOLD, // one float32
    NMS_IOU_THRESHOLD,   // one float32
    NMS_LIMIT            // one int64
};
enum {
    NMS_KEPT,   // int32[rows, most]: the indices of the boxes, and then zeros unless the step is `packed`
    NMS_COUNTS, // int32[rows]
    NMS_SCRATCH,
    NMS_TRIPLES, // if `packed`, int64[rows * most, 3]: image, row in the image and index of each kept box, row by row
    NMS_TOTAL    // if `packed`, one int64: the number of triples; those after them are not written
};

// How the intersection over union is measured. The last two are those of TensorRT's BatchedNMS for pixels.
typedef enum {
    IOU_PLAIN,
    IOU_PIXEL_AREAS, // a box's sides are 1 longer than the differences of its corners, but not the intersection's
    IOU_CAFFE        // the intersection's are too, and boxes that do not touch have an intersection of 1
} IouRule;

// The `settings` of both steps.
typedef struct {
    long long rows;
    int length, most; // the elements of a row, and the most that are selected from it
    bool smallest;    // the least element is the best

    // NMS
    long long rows_per_image;
    IouRule iou_rule;
    bool centred;     // a box is its centre and size, rather than two opposite corners
    bool by_class;    // only boxes of one class suppress each other
    bool thresholded; // only scores above the threshold take part
    bool packed;
} Selection;

// Indices within a row are ints, with room to double one.
enum { MAX_SELECTION_LENGTH = 1 << 29 };

// A GPU block orders up to this many elements in shared memory. Longer rows need scratch, which is a slot of
// selection_slot_bytes() for each block.
enum { SHARED_ELEMENTS = 1024, MAX_SCRATCH_SLOTS = 128 };

OP_FUNCTION long long selection_slot_bytes(int length, bool nms, bool wide) {
    const long long entries = wide ? 32 : 16; // two copies of a key and an index
    const long long box_and_class = nms ? 20 : 0;
    return (length + 3LL) / 4 * 4 * (entries + box_and_class);
}

// Keys: unsigned numbers in the order of the elements, least first.

OP_FUNCTION unsigned float_key(float x) {
    const union {
        float real;
        unsigned bits;
    } number = {x == 0 ? 0 : x};
    if (x != x) return ~0U;
    return x < 0 ? ~number.bits : number.bits | 1U << 31;
}

OP_FUNCTION unsigned long long double_key(double x) {
    const union {
        double real;
        unsigned long long bits;
    } number = {x == 0 ? 0 : x};
    if (x != x) return ~0ULL;
    return x < 0 ? ~number.bits : number.bits | 1ULL << 63;
}

OP_FUNCTION unsigned long long integer_key(long long x) { return (unsigned long long)x ^ 1ULL << 63; }

// Boxes

typedef struct {
    alignas(16) float left;
    float top, right, bottom;
} Box;

OP_FUNCTION Box box_from(float a, float b, float c, float d, bool centred) {
    const Box by_centre = {a - (c / 2), b - (d / 2), a + (c / 2), b + (d / 2)};
    const Box by_corners = {a < c ? a : c, b < d ? b : d, a < c ? c : a, b < d ? d : b};
    return centred ? by_centre : by_corners;
}

// Never fused into a sum, so that an IoU that is close to the threshold falls on the same side on every device.
OP_FUNCTION float rounded_product(float a, float b) {
#ifdef __CUDACC_RTC__
    return __fmul_rn(a, b);
#else
    const volatile float product = a * b;
    return product;
#endif
}

OP_FUNCTION float box_area(Box box, IouRule rule) {
    const float width = box.right - box.left, height = box.bottom - box.top;
    return rule == IOU_PLAIN ? rounded_product(width, height) : rounded_product(width + 1, height + 1);
}

// Whether the intersection over union is above `threshold`. A box with no area, or with a NaN, overlaps nothing.
OP_FUNCTION bool boxes_overlap(Box a, Box b, IouRule rule, float threshold) {
    float width = (a.right < b.right ? a.right : b.right) - (a.left > b.left ? a.left : b.left);
    float height = (a.bottom < b.bottom ? a.bottom : b.bottom) - (a.top > b.top ? a.top : b.top);
    if (rule == IOU_CAFFE) {
        const bool apart = width < 0 || height < 0;
        width = apart ? 1 : width + 1;
        height = apart ? 1 : height + 1;
    }
    if (!(width > 0 && height > 0)) return false;
    const float both = rounded_product(width, height);
    return both / (box_area(a, rule) + box_area(b, rule) - both) > threshold;
}

// No IoU is above 1, so from there up NMS only filters and sorts, and reads no boxes.
OP_FUNCTION bool threshold_suppresses(float threshold) { return threshold < 1; }

// The most boxes that a row may keep.
OP_FUNCTION int kept_limit(long long limit, int most) { return limit < 0 ? 0 : limit < most ? (int)limit : most; }

OP_FUNCTION void write_triple(long long *triple, long long row, long long rows_per_image, int index) {
    triple[0] = row / rows_per_image;
    triple[1] = row % rows_per_image;
    triple[2] = index;
}
