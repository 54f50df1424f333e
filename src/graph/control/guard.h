// Lowering a node that has a guard: every run computes it, but only one that takes its branch may fail in it.
#pragma once

#include "graph/lowering.h"

// Runs the `lower` rule of the node being lowered. If the node has a guard and is invalid for its shapes, its outputs
// become zeros behind a check that always fails.
Status lower_by_rule(Lowering *lowering);
// Puts the checks in the node's steps, from `first` on, under its guard if it has one.
void lower_mask_checks(Lowering *lowering, size_t first);
// A condition on the sizes of the inputs, without which no run takes the branch of the node being lowered.
Ex lower_may_run(Lowering *lowering);
