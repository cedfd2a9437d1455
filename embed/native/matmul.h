// What ops/native_matmul.py gives to `tw_matmul_call`, beside a product_record for each set of types.
#ifndef TW_MATMUL_CALL_H
#define TW_MATMUL_CALL_H

#include "product.h"

typedef struct {
  // By (a's dtype, b's dtype or its weights' form, the result's dtype or None, whether there is an acc, the
  // key of tw_list_epilogue).
  object *records;
  object *weights_type, *panels_name;  // weights have their `weight_panels` under this name
} matmul_context;

typedef struct {
  object *form;
  char *data;
  word k, n, stride_n;
  word stride_k, size;  // 0, unless the weights are a plain matrix with elements of this size
} weight_panels;

#endif
