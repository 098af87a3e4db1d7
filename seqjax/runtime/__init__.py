"""How seqjax runs on JAX: compiling, sharding, calls on the host, and its internals."""
