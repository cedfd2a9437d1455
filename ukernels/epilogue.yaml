# What can follow a product; docs/extending.md explains the keys. `apply` is C on a vector $x and its operands.

# Callers list these in any order. A step's place here is its value in C, so new ones go last.
steps:
  relu: {takes: any, apply: "$x < 0 ? 0 : $x"}
  gelu: {apply: TW_GELU($x)}
  gelu_tanh: {apply: TW_GELU_TANH($x)}
  silu: {apply: TW_SILU($x)}
  sigmoid: {apply: TW_SIGMOID($x)}
  tanh: {apply: TW_TANH($x)}
  leaky_relu: {operands: [slope], defaults: {slope: 0.01}, apply: "$x < 0 ? $x * $slope : $x"}
  add: {takes: any, operands: [term], apply: $x + $term}
  multiply: {takes: any, operands: [factor], apply: $x * $factor}
  clamp:
    takes: any
    operands: [low, high]
    defaults: {low: -inf, high: inf}
    apply: TW_CLAMP($x, $low, $high)
  requantize: {takes: integers, operands: [multiplier, shift], apply: "TW_REQUANTIZE($x, $multiplier, $shift)"}
  requantize_once:
    {takes: integers, operands: [multiplier, shift], apply: "TW_REQUANTIZE_ONCE($x, $multiplier, $shift)"}
  exp: {apply: TW_EXP($x)}
  erf: {apply: TW_ERF($x)}
  hardswish: {apply: "$x * TW_CLAMP($x + 3, 0, 6) / 6"}

# These come before the list, in this order. `bit` is the flag and the place in `tw_epilogue`, and never changes. The
# operand holds one value for each `column`, or one for `all`. A `real` one first turns an integer sum into a float.
flagged:
  bias: {bit: 0, per: column, apply: $x + $operand}
  scale: {bit: 1, per: column, apply: $x * $operand, real: true}
  zero_point: {bit: 2, per: all, apply: $x + $operand}
  low: {bit: 3, per: all, apply: "$x < $operand ? $operand : $x"}
  high: {bit: 4, per: all, apply: "$x > $operand ? $operand : $x"}
