"""`tilewright export --for c`: libtilewright, which needs no Python to run."""
