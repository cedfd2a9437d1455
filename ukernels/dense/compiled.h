// A dense product that is compiled into someone's program, and planned there.
//
// It is a chain of cases, one for each kernel that is worth its code. A case is a constant, so what it knows folds
// away: with all sizes, the planner too.
#ifndef TW_DENSE_COMPILED_H
#define TW_DENSE_COMPILED_H

#include "dense/loops.h"

typedef enum { TW_DONE, TW_BAD_SIZE, TW_NO_SCRATCH, TW_NO_PERMISSION, TW_NOT_IN_PLACE } tw_status;

// Stands for a size or a stride that is known only at run time.
enum { TW_UNKNOWN = -1 };

// The most scratch memory that is taken from the stack.
enum { TW_STACK_BYTES = 28 << 10 };

// Does part `id` of `count` on a CPU with these features. `scratch` has any alignment.
typedef int32_t tw_part(const tw_problem *, tw_index id, tw_index count, char *scratch, uint64_t cpu);

typedef struct {
  const tw_facts *facts;  // with one kernel
  const tw_kernel_code *code;
  tw_problem known;  // only its sizes and strides
  tw_index lhs_layout, rhs_layout, flags, has_addend;
  // Unless null, the addend does not have the type of the sums, or is one element for all. Then the step is 0.
  tw_packer *convert_addend;
  tw_index addend_step;
  // A later case takes products with M = 1, or with N = 1.
  tw_index leaves_one_row, leaves_one_column;
  tw_index needs_low, needs_high;  // the halves of the bits of cpu_data[0] that the CPU must have
  tw_index needs_permission;
  // If any case needs permission, packed weights start with a line that says whether their packing had it.
  tw_index records_permission;
  tw_index weights_offset;  // where its own start, among weights that were packed for each case at compile time
  tw_part *next;  // null in the last case, which takes all that reaches it
} tw_case;

// Numbers of kernels. Those for one row and one column are the main one, unless another is worth its code.
typedef struct {
  tw_index main, one_row, one_column;
} tw_kernel_set;

#endif
