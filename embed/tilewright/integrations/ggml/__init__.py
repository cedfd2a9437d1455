"""A back end that ggml loads, built on the C library."""
