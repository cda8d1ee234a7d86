"""Running the examples in a page of the docs."""

import re
from pathlib import Path
from types import SimpleNamespace

ROOT = Path(__file__).parent.parent


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def run_examples(page):
    """The variables that the page leaves behind."""
    namespace = {"__name__": "__main__"}
    for example in examples(page):
        exec(compile(example, str(page), "exec"), namespace)
    return SimpleNamespace(**namespace)
