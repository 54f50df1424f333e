// STEP_PRODUCT on the host.
#pragma once

#include "cpu/team.h"

typedef struct HostProduct HostProduct;

// A program's packed weights. Steps with equal ones share them, as the trips of a loop do.
typedef struct {
    Table by_key;
    size_t bytes;
} Packed;

// Packs constant operands, on `workers`, unless `*packed` has them, and raises `*scratch` to its needs.
Status host_product_build(Pool *pool, Workers *workers, const Step *step, Scratch *scratch, Packed *packed,
                          const HostProduct **product);

void host_product_run(const HostProduct *product, Team *team, void *out);
