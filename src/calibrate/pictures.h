// Pictures as samples for calibration.
#pragma once

#include "base/pool.h"

// What the file's own graph gets for the picture at `path` inside `vision`, in host memory. It needs guarded().
Status picture_as_input(Pool *pool, const stoker_vision *vision, const char *path, const stoker_tensor **input);
