"""Only `regretless.jit` may use Numba's internals. Import Linter cannot distinguish an external package's modules."""

import ast
from pathlib import Path

import regretless

PACKAGE_DIRECTORY = Path(regretless.__file__).parent
PUBLIC_NUMBA_NAMES = {"numba", "numba.__version__", "numba.carray", "numba.objmode", "numba.uint64"}


def find_compiler_names(path):
    """Return the dotted names from Numba and llvmlite that the module at `path` imports or accesses."""
    names = set()
    for node in ast.walk(ast.parse(path.read_bytes())):
        match node:
            case ast.Import():
                names.update(alias.name for alias in node.names)
            case ast.ImportFrom():
                names.update(f"{node.module}.{alias.name}" for alias in node.names)
            case ast.Attribute(value=ast.Name(id="numba")):
                names.add(f"numba.{node.attr}")
    return {name for name in names if name.partition(".")[0] in ("numba", "llvmlite")}


def test_compiler_internals_outside_jit_are_not_imported():
    packages = {
        path.relative_to(PACKAGE_DIRECTORY).parts[0]
        for path in PACKAGE_DIRECTORY.rglob("*.py")
        if find_compiler_names(path) - PUBLIC_NUMBA_NAMES
    }
    assert packages == {"jit"}
