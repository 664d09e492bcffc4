"""The README shows what the package really does."""

import re
import runpy
from pathlib import Path

ROOT = Path(__file__).parent.parent
README = (ROOT / "README.md").read_text(encoding="utf-8")
CODE, SHOWN = re.search(r"```python\n(.*?)```\n\n```text\n(.*?)```", README, re.DOTALL).groups()
STALE = "The README is out of date. Run: python docs/tools/refresh_readme.py"


def test_the_headline_call_prints_what_is_shown(capsys):
    exec(CODE, {})
    assert capsys.readouterr().out == SHOWN, STALE


def test_the_main_job_adds_statsmodels_fit_to_the_headline(capsys):
    runpy.run_module("glmbayes", run_name="__main__")
    summary, _, comparison = capsys.readouterr().out.partition(SHOWN)
    assert summary == "", STALE
    assert "MLE" in comparison
    assert "4.56" in comparison  # R's estimate for log(Rate)


def test_it_links_to_every_page_and_to_nothing_missing():
    linked = {ROOT / target for target in re.findall(r"\]\((?!http)([^)#]+)", README)}
    assert [path for path in linked if not path.exists()] == []
    assert set((ROOT / "docs").glob("*.md")) <= linked


def test_no_table_in_the_manual_has_a_row_with_extra_cells():
    """An unescaped bar, as in `(1 | g)`, starts a cell, and Markdown drops the extra ones."""
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for table in re.findall(r"(?:^\|.*\n)+", page.read_text(encoding="utf-8"), re.MULTILINE):
            bar_counts = {len(re.findall(r"(?<!\\)\|", row)) for row in table.splitlines()}
            assert len(bar_counts) == 1, f"{page.name}:\n{table}"
