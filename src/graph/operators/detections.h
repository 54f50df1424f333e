// What TensorRT's NMS plugins have in common: from boxes and a score for each class to the best pairs of the two.
#pragma once

#include "graph/operators/selection.h"

// How an operator reads its boxes.
typedef struct {
    Buffer *boxes;   // [images, boxes, 4], or [images, boxes, 1 or classes, 4]
    Buffer *anchors; // [1 or images, boxes, 4], which the boxes are relative to; may be null
    bool centred;    // a box is its centre and size, rather than two corners
    bool any_order;  // of the corners; otherwise a box that is inside out overlaps nothing
    bool inclusive;  // coordinates number whole pixels, so a box is 1 larger than their difference
} Geometry;

typedef struct {
    Ex image, box, class;
} Candidate;

// Number `field`, from 0 to 3, of a candidate's two corners.
Ex geometry_corner(Lowering *lowering, const Geometry *geometry, Candidate candidate, Ex field);
// The same of the box that an NMS step must compare to find the operator's IoU.
Ex geometry_outline(Lowering *lowering, const Geometry *geometry, Candidate candidate, Ex field);

typedef struct {
    Geometry geometry;
    Buffer *scores;                       // [images, boxes, classes], perhaps with a last axis of 1
    float score_threshold, iou_threshold; // a score counts, and an IoU suppresses, when it is above these
    IouRule iou_rule;
    int64_t background; // a class that is left out, if it is one
    bool pooled;        // an image has one list of candidates, rather than one for each class
    bool agnostic;      // in that list, boxes of different classes suppress each other too
    int64_t considered; // NMS sees only so many of a list's best
    int64_t kept;       // the most detections of an image
} Search;

// Each image's detections, best first. A place is box * classes + class.
Status detections_find(Lowering *lowering, const Search *search, Shortlist *found);

typedef struct {
    Candidate candidate;
    Ex present; // otherwise the image has fewer detections, and the rest means nothing
    Ex score;
} Detection;

// `rank` is below search->kept.
Detection detections_at(Lowering *lowering, const Search *search, const Shortlist *found, Ex image, Ex rank);
