// What ops/attention/native_call.py gives to `tw_attention_call`.
#ifndef TW_ATTENTION_CALL_H
#define TW_ATTENTION_CALL_H

#include "attention/problem.h"
#include "operand.h"

typedef struct {
  object *records;  // by the dtypes of q, k, v, out and the mask, or None if there is no mask
} attention_context;

// What the calls with one set of types share.
typedef struct {
  const tw_attention_facts *facts;
  object *workgroups;           // the address of one, by the number of its tile
  word threads, follows_limit;  // unless the call gives its own
} attention_record;

#endif
