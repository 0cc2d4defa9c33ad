"""docs/errors.md quotes messages that the source still has."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def strings_of(source):
    """The parser joins adjacent literals. A docstring is no message, so it is left out."""
    nodes = list(ast.walk(ast.parse(source)))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    constants = (n.value for n in nodes if isinstance(n, ast.Constant) and n not in docstrings)
    return [value for value in constants if isinstance(value, str)]


def test_each_quoted_phrase_is_in_a_message():
    sources = (path.read_text("utf-8") for path in ROOT.glob("bert/**/*.py"))
    messages = "\n".join(text for source in sources for text in strings_of(source))
    page = (ROOT / "docs/errors.md").read_text("utf-8")
    cells = re.findall(r"(?m)^\| (?!Message \|)(.*?) \|", page)
    phrases = [re.findall(r"`([^`]+)`", cell) for cell in cells]
    assert phrases and all(phrases)
    assert [phrase for row in phrases for phrase in row if phrase not in messages] == []
