"""Optimises and generates machine code once for each kernel that Python calls.

numba does both for every function that a kernel calls, including its own implementations of
numpy's, and then again for each caller. Only the outermost result ever runs.

This module uses numba's private names, which is why numba's version is capped.
"""

import gc
from typing import Any

from numba.core import codegen, compiler


class _Library(codegen.JITCodeLibrary):
    def _optimize_functions(self, ll_module: Any) -> None:
        """The passes over the final module include these."""
        ll_module.data_layout = self._codegen._data_layout


class _LinkOnlyLibrary(_Library):
    """LLVM IR that is linked into its callers, and never loaded by itself."""

    @property
    def codegen(self) -> Any:
        return _CodegenWithoutEngine(self._codegen)

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _CodegenWithoutEngine:
    def __init__(self, wrapped: Any) -> None:
        self._wrapped = wrapped

    def __getattr__(self, name: str) -> Any:
        return getattr(self._wrapped, name)

    def set_env(self, *_: object) -> None:
        """numba would write to the address of a symbol that was never loaded."""


class KernelCompiler(compiler.Compiler):
    """Compiles a kernel, with link-only libraries for everything that it calls."""

    def compile_extra(self, func: Any) -> Any:
        state: Any = self.state
        generator = state.targetctx.codegen()
        state.library = _Library(generator, func.__qualname__)
        state.library.enable_object_caching()
        # numba's compiler lock keeps other threads from creating a library meanwhile.
        previous_class, generator._library_class = generator._library_class, _LinkOnlyLibrary
        was_collecting = gc.isenabled()
        gc.disable()  # Compiling creates millions of objects, most of which stay alive.
        try:
            return super().compile_extra(func)
        finally:
            generator._library_class = previous_class
            if was_collecting:
                gc.enable()
