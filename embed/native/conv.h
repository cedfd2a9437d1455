// What ops/conv2d/native_call.py gives to `tw_conv2d_call`.
#ifndef TW_CONV_CALL_H
#define TW_CONV_CALL_H

#include "conv/problem.h"
#include "epilogue.h"

typedef struct {
  // By (x's dtype, w's dtype or its packed form, the result's dtype or None, whether it is depthwise, the steps).
  object *records;
  object *filter_type, *panels_name;  // a packed filter has a dict under this name: its `filter_panels` by x's dtype
} conv_context;

typedef struct {
  tw_conv_planner *planner;  // null if there is no such family. A plan with no items declines the layer
  const tw_facts *facts;
  object *variants;  // the address of a tw_conv_workgroup, by a plan's `variant` and the key of tw_bind_epilogue
} conv_family;

typedef struct {
  conv_family depthwise, dense;  // the second takes any layer
  object *out_dtype;
  epilogue_record epilogue;
  word most_depth;              // past this many terms in a sum, Python must first vouch for its range
  word threads, follows_limit;  // unless the call gives its own
} conv_record;

typedef struct {
  object *array, *form;  // with no form, the array is a plain filter
  word rows, columns, channels, filters, groups;
} filter_panels;

#endif
