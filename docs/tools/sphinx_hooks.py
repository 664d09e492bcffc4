"""Readers that give MyST-NB the pages and vignettes as notebooks, and MathML for the maths."""

import re

import jupytext
from docutils.writers.html5_polyglot import HTMLTranslator
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell
from sphinx.application import Sphinx

# As in a script, an example shows what it prints and plots, and not its last expression.
KERNEL_SETUP = """\
%config InteractiveShell.ast_node_interactivity = "none"
%config InlineBackend.figure_formats = ["retina"]
"""


def read_page(text: str) -> NotebookNode:
    """Each `python` block becomes a code cell. GitHub would not highlight MyST's own fence."""
    return _read_notebook(re.sub(r"^```python$", "```{code-cell}", text, flags=re.M), "md:myst")


def read_vignette(text: str) -> NotebookNode:
    return _read_notebook(text, "py:percent")


def _read_notebook(text: str, text_format: str) -> NotebookNode:
    notebook = jupytext.reads(text, text_format)
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python"}
    notebook.metadata.language_info = {"name": "python"}
    notebook.cells.insert(0, new_code_cell(KERNEL_SETUP, metadata={"tags": ["remove-cell"]}))
    return notebook


def setup(app: Sphinx) -> dict[str, bool]:
    # Browsers render docutils' MathML offline, whereas Sphinx's default downloads MathJax.
    visitors = (HTMLTranslator.visit_math, None), (HTMLTranslator.visit_math_block, None)
    app.add_html_math_renderer("mathml", *visitors)
    return {"parallel_read_safe": True}
