// Shared by the files that implement expr.h.
#pragma once

#include "graph/expr.h"

// The shared copy of `draft`, which needs only its owner, op, kind, payload, args, factors and an integer's range.
Ex ex_intern(Expr draft);

// Sets a draft's range. One that does not fit means that the value may have wrapped, so it becomes the whole range.
void ex_set_range(Expr *draft, __int128 low, __int128 high);

// constant + the sum of factors[i] * terms[i], in the canonical form.
Ex ex_sum(Exprs *exprs, int count, const Ex *terms, const int64_t *factors, int64_t constant);

// `a < b` for integers.
Ex ex_integer_less(Ex a, Ex b);

int64_t ex_fold_integer(ExprOp op, long long a, long long b);
// `e` with other args, simplified anew.
Ex ex_rebuild(Ex e, const Ex *args);
// Whether the integer `a` is provably at most `b`.
bool ex_never_above(Ex a, Ex b);
