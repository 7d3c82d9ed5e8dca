"""Building blocks of compiled code: JIT decorators, SIMD rows and a hash table."""
