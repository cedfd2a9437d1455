// A matmul on operands that the kernels can address: from its plan to its end.
#ifndef TW_PRODUCT_H
#define TW_PRODUCT_H

#include "epilogue.h"
#include "plan.h"

// What the products of one set of types and steps share. ops/native_matmul.py makes it once.
typedef struct {
  word serial;  // no other record ever has this one, and it is not 0
  tw_planner *planner;
  const tw_facts *facts;
  object *variants;  // the address of a tw_workgroup, by a plan's `variant` and the key of tw_bind_epilogue
  object *out_dtype;
  epilogue_record epilogue;
  word may_transpose;            // the two sides are arrays of one type
  word most_depth;               // past this K, Python must first vouch for the range of the sums
  word threads, follows_limit;   // unless the call gives its own
} product_record;

enum { LHS, RHS, ADDEND, RESULT, MATRICES };
_Static_assert(MATRICES <= SPARE_OPERANDS, "they come before the epilogue's arrays");

typedef struct {
  const product_record *record;
  // They have the same batch axes, and the last two are row-major. An addend with no data is left out. The arrays
  // of the epilogue follow them.
  operand *matrices;
  epilogue_call epilogue;
  bool rhs_is_prepacked;  // its last stride is then the bytes for each column of a panel
  word threads;           // 0 for the default
  bool must_finish;
  tw_problem problem;  // the caller fills in its epilogue
} product;

TW_INLINE word matrix_count(const product *product) { return MATRICES + product->epilogue.array_count; }

// The result has at least one element.
bool tw_run_product(call *, product *);

#endif
