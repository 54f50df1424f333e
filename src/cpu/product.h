// STEP_PRODUCT on the host.
#pragma once

#include "cpu/team.h"

typedef struct HostProduct HostProduct;

// Packs constant operands, on `workers`, adding their bytes to `*weight_bytes`, and raises `*scratch` to its needs.
Status host_product_build(Pool *pool, Workers *workers, const Step *step, Scratch *scratch, size_t *weight_bytes,
                          const HostProduct **product);

void host_product_run(const HostProduct *product, Team *team, void *out);
