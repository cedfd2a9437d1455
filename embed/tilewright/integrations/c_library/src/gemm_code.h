// The dense kernels that the library has for this CPU, and the code for a plan.
#ifndef TW_GEMM_CODE_H
#define TW_GEMM_CODE_H

#include "dense/loops.h"
#include "epilogue.h"
#include "machine.h"

// tw_shared_workgroup, for one kernel.
typedef void shared_workgroup(const tw_problem *, tw_index id, tw_index count, char *scratch, tw_packer *pack_lhs,
                              tw_packer *pack_rhs, tw_index rhs_size, tw_index variant);

// Each list ends with a row of zeros.
typedef struct {
  shared_workgroup *function;
  tw_index bits;
  uint32_t flags;
} variant_entry;

typedef struct {
  const char *name;
  uint64_t identity;  // a hash of its name and the product's
  uint64_t needs;
  bool is_generic;
  const uint16_t *facts;  // for each core, a place in the table of tw_kernel_facts
  const variant_entry *variants;
  shared_workgroup *general;  // for any plan: it tests at run time what a variant has compiled in
  tw_packer *pack_lhs, *pack_rhs;
  finish_function *finish;
} kernel_entry;

typedef struct {
  uint32_t code;
  tw_index size, most_depth;
} output_entry;

// Kernels for the planner to choose from.
typedef struct {
  tw_facts facts;
  const kernel_entry *const *kernels;
} kernel_set;

// The products with one lhs, rhs and type of sums.
typedef struct {
  tw_facts numbers;
  const kernel_entry *kernels;
  uint32_t sum_code, real_code;  // the second is what a scale makes of the sums
  bool may_transpose;
  const output_entry *outputs, *scaled_outputs;

  kernel_set set;  // the kernels that this CPU runs
  finish_function *finish;
} family;

// What the flags of a call ask for.
typedef struct {
  const family *family;
  uint32_t flags;  // as a kernel takes them
  tw_index out_size, most_depth;
  uint32_t column_steps;  // these two are as in epilogue_facts
  bool follows_rows;
} gemm_types;

// Returns a status. Only a list is read from the epilogue.
int32_t tw_find_types(gemm_types *, uint32_t flags, const tw_epilogue *);

// The place of the one whose panels weights are packed into.
tw_index tw_kernel_for_weights(const kernel_set *, tw_index n);

typedef struct {
  tw_plan plan;
  const kernel_entry *kernel;
  const tw_kernel_facts *facts;
  shared_workgroup *function;
  bool is_fused;  // it applies the call's epilogue and stores its type. Otherwise it stores plain sums
} gemm_code;

// With weights, `kernel` is their kernel's place in the set. The answer lasts until this thread asks again.
const gemm_code *tw_code_for(const gemm_types *, bool may_fuse, const tw_request *, tw_index kernel);

#endif
