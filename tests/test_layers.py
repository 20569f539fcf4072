import ast
import re

from tests.support.commands import ROOT


def test_imports_point_only_up_the_table_in_the_architecture_page():
    table = (ROOT / "docs" / "architecture.md").read_text().split("## Layers")[1].split("\n## ")[0]
    rows = [
        re.findall(r"`(\w+)`", line.split("|")[1]) for line in table.splitlines() if line.startswith("| `")
    ]
    layers = {part: depth for depth, row in enumerate(rows) for part in row}
    wrong = []
    for path in (ROOT / "runner").rglob("*.py"):
        part = path.relative_to(ROOT).parts[1].removesuffix(".py")
        imports = (
            node.module for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)
        )
        used = {module.split(".")[1] for module in imports if module and module.startswith("runner.")} - {
            part
        }
        if not part.startswith("__"):
            wrong += [f"{path} imports {other}" for other in used if layers[other] >= layers[part]]
    assert wrong == []
