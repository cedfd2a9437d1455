// Runs our work on ggml's threads, as a custom operation of its CPU back end. We start none of our own.
#ifndef TW_GGML_TEAM_H
#define TW_GGML_TEAM_H

#include "ggml-backend-impl.h"
#include "machine.h"
#include "plan.h"

// Part `id` of `count`. `scratch` is TW_QGEMM_SCRATCH bytes.
typedef void team_work(void *argument, tw_index id, tw_index count, char *scratch);

typedef struct team team;

// Null if there is no memory, or ggml has no CPU back end.
team *tw_new_team(void);
void tw_free_team(team *);
void tw_set_team_size(team *, int threads);

enum ggml_status tw_run_team(team *, team_work *, void *argument);

// Call it once, before any graph is computed.
void tw_watch_thread_pools(void);

#endif
