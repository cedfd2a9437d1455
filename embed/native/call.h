// One call from Python, of any operation: what it holds while it runs, and how it ends.
//
// A step that returns false or null ends the call. With an exception set, that is raised. With none, the call
// is declined: it returns None, having written nothing, and Python refuses or converts the arguments.
#ifndef TW_CALL_H
#define TW_CALL_H

#include "python.h"

// Each operand of the longest epilogue may be a tensor, and be copied twice.
enum { MOST_HELD = 64 + TW_MOST_STEPS * (1 + 8 * TW_MOST_OPERANDS), ROOM_BYTES = 16 << 10 };

typedef struct {
  word held_count, room_used;
  object *held[MOST_HELD];
  workspace *workspace;
  team *team;  // null unless the call gives one as its threads
  _Alignas(64) char room[ROOM_BYTES];  // for small temporaries
} call;

TW_INLINE void begin_call(call *call) {
  call->held_count = call->room_used = 0;
  call->workspace = NULL, call->team = NULL;
}

// Takes over a new reference, or null, until the call ends.
TW_INLINE object *hold(call *call, object *value) {
  if (value) call->held[call->held_count++] = value;
  return value;
}

// Declines after an error that Python will word better. Ctrl-C is still raised.
TW_INLINE bool decline(void) {
  if (py.PyErr_Occurred() && py.PyErr_ExceptionMatches(py.exception)) py.PyErr_Clear();
  return false;
}

// What to return to Python. `result` is null, or a reference that the caller need not own.
object *tw_end_call(call *, object *result);

// The call's own, from the first time that it asks.
workspace *tw_workspace(call *);

// From a dict of ops/variants.py, which compiles what it lacks. `bound` is from tw_bind_epilogue.
workgroup *tw_code_for(call *, object *variants, word variant, object *bound);

// With `follows_limit`, on no more threads than `py.thread_limit` allows.
bool tw_run(call *, job *, bool follows_limit);

// Whether a product may add to its output in place. Ctrl-C must then wait, so a long one takes a temporary.
bool tw_may_update_in_place(word m, word n, word k, word batch);

#endif
