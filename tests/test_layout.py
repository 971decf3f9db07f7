import ast
from pathlib import Path

import pgma

PACKAGE = Path(pgma.__file__).parent
# Each may import itself and the groups before its own.
ORDER = [
    {"errors", "files", "limits", "maps", "progress", "transient"},
    {"hardware"},
    {"processes"},
    {"registry"},
    {"needs"},
    {"tasks"},
    {"backbones", "priors", "affinities", "assemble", "decoders", "fitting"},
    {"data"},
    {"models"},
    {"storage"},
    {"objects"},
    {"predict"},
    {"labelling", "engine"},
    {"app", "workbench", "export", "testing"},
    {"cli"},
    {"__init__", "__main__"},
]
RANK = {name: rank for rank, group in enumerate(ORDER) for name in group}


def test_imports_run_one_way():
    against = set()
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("pgma."):
                other = node.module.split(".")[1]
                if other != own and RANK[other] >= RANK[own]:
                    against.add((path.relative_to(PACKAGE).as_posix(), other))
    assert not against
