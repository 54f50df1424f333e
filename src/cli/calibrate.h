// The samples of `stoker build --calibrate`, and its report.
#pragma once

#include "job.h"
#include "preparation.h"

// Start with it zeroed.
typedef struct {
    CliTexts folders; // DIR, or NAME=DIR for each input
    double tolerance;
    Preparation preparation;
} Calibration;

// Loads the job's model, with the scales that the folders' files give.
int calibration_load(const Calibration *calibration, Job *job);
