// Kernels that no plan generates, such as those that decode and resize pictures.
#pragma once

#include "cuda/card.h"

// Gives each source's `run`, through the cache, for as long as `pool` lives. Call it under card_guarded().
//
// With `saved`, the cubins join those that the card's engine file carries, so that stoker_model_save() writes them.
// `pool` must then last until the model is no longer built or saved, and no other thread may be using the model.
Status fixed_kernels_load(Pool *pool, Card *card, size_t count, const char *const *sources, bool saved,
                          CUfunction *functions);
