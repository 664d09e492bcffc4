"""Sphinx's configuration. The source directory is the repository, which holds the vignettes too."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent / "tools"))

project = html_title = "glmbayes"
extensions = [
    "myst_nb",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "sphinx_copybutton",
    "sphinx_hooks",
]
root_doc = "docs/index"
include_patterns = ["docs/*.md", "vignettes/*.py"]
exclude_patterns = [".*", "site"]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
smartquotes = False

nb_custom_formats = {".md": "sphinx_hooks.read_page", ".py": "sphinx_hooks.read_vignette"}
nb_execution_mode = "force"
nb_execution_in_temp = True
nb_execution_raise_on_error = nb_execution_show_tb = True
nb_execution_timeout = 600
nb_merge_streams = True
nb_output_stderr = "remove"  # progress bars

default_role = "literal"  # docstrings mark code with single backticks
add_module_names = False
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_preserve_defaults = True
napoleon_use_ivar = True
maximum_signature_line_length = 88
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_math_renderer = "mathml"
html_static_path = ["assets/manual.css"]
html_css_files = ["manual.css"]
html_extra_path = ["assets/index.html"]
html_copy_source = html_show_copyright = False
