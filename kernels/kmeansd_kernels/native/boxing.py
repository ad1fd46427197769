"""Lets a kernel return its results without running any Python code.

Numba runs Python to build each array or named tuple that it returns, and crashes if a signal handler raises there, as
Ctrl-C's does. Our kernels call C functions instead. Other users of Numba in the process are not affected.
"""

import functools
import pickle
from typing import Any

from llvmlite import binding
from numba.core import compiler, cpu, pythonapi

_BUILTINS = {"kmeansd_unpickle": functools.cache(pickle.loads), "kmeansd_new_tuple": tuple.__new__}
for _name, _function in _BUILTINS.items():
    binding.add_symbol(_name, id(_function))


class _PythonApi(pythonapi.PythonAPI):  # type: ignore[misc]
    def unserialize(self, pickled: Any) -> Any:
        fields = self.builder.load(pickled)
        address, length = (self.builder.extract_value(fields, index) for index in (0, 1))
        content = self.bytes_from_string_and_size(address, self.builder.zext(length, self.py_ssize_t))
        unpickled = self.call_function_objargs(self.get_c_object("kmeansd_unpickle"), [content])
        self.decref(content)
        return unpickled

    def call(self, named_tuple: Any, items: Any) -> Any:
        """Build a named tuple, which is the only thing that a kernel's wrapper calls for."""
        return self.call_function_objargs(self.get_c_object("kmeansd_new_tuple"), [named_tuple, items])


class _Context(cpu.CPUContext):  # type: ignore[misc]
    def get_python_api(self, builder: Any) -> _PythonApi:
        return _PythonApi(self, builder)


class SignalSafeCompiler(compiler.Compiler):  # type: ignore[misc]
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.state.targetctx.__class__ = _Context  # This context is the compiler's own copy.
