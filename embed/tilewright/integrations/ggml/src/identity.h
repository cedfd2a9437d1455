// ggml changes its tables without always changing a number, and a back end that misreads them would crash.
#ifndef TW_GGML_IDENTITY_H
#define TW_GGML_IDENTITY_H

// Why this library cannot serve the ggml and the CPU that it finds, or null if it can. Python asks too.
__attribute__((visibility("default"))) const char *tw_ggml_refusal(void);

#endif
