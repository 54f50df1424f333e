// The options that say how a picture becomes a model's input, and which boxes are kept.
#pragma once

#include "cli.h"

// One of a list of words. The word at index i stands for the enum value i + 1, as 0 is each enum's AUTO.
typedef struct {
    const char *words[5];
    int value;
} Choice;

typedef struct {
    bool given;
    float values[3];
} Triple;

typedef struct {
    Choice head, fit, resize, channels;
    Triple mean, scale;
    double crop;
} Preparation;

// As for stoker_detector_set_limits().
typedef struct {
    float score, iou;
    int most;
} Limits;

#define DEFAULT_LIMITS ((Limits){STOKER_DEFAULT_SCORE, STOKER_DEFAULT_IOU})

bool take_choice(const char *text, void *target);
bool take_triple(const char *text, void *target);
bool take_crop(const char *text, void *target);

// clang-format off
#define HEAD_OPTION(all)                                                                                               \
    {"head", "HEAD", "yolov5, yolov8, yolox or end2end (default: by the output's shape)", take_choice, &(all).head}
#define LIMIT_OPTIONS(limits)                                                                                          \
    {"score", "S", "keep boxes that score above this, from 0 to 1 (default 0.25)",                                     \
     cli_take_fraction, &(limits).score},                                                                              \
    {"iou", "T", "the most that two boxes of a class may overlap, from 0 to 1 (default 0.45)",                         \
     cli_take_fraction, &(limits).iou},                                                                                \
    {"max-detections", "N", "report the best N boxes of a picture (default: all)", cli_take_count, &(limits).most}
#define TOP_OPTION(top) {"top", "K", "report the best K classes (default 5)", cli_take_count, &(top)}
#define LABELS_OPTION(path)                                                                                            \
    {"labels", "FILE", "the classes' names, one a line (default: the model's own)", cli_take_text, (void *)&(path)}
#define PREPARATION_OPTIONS(all)                                                                                       \
    {"mean", "A,B,C", "one number or three, subtracted from pixels of 0 to 255", take_triple, &(all).mean},            \
    {"scale", "A,B,C", "one factor or three, applied after the mean, such as 1/255", take_triple, &(all).scale},       \
    {"channels", "ORDER", "the model's channel order: rgb or bgr", take_choice, &(all).channels},                      \
    {"fit", "FIT", "letterbox, corner, stretch or crop", take_choice, &(all).fit},                                     \
    {"crop", "PART", "keep this central part of the shorter side, from 0.01 to 1", take_crop, &(all).crop},            \
    {"resize", "FILTER", "opencv, opencv-bicubic, pillow or pillow-bicubic", take_choice, &(all).resize}
// clang-format on

Preparation preparation_default(void);
// Sets those fields of `options`, which then point into `preparation`. It gives an exit status.
int preparation_apply(const Preparation *preparation, stoker_vision_options *options);
