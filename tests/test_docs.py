"""The manual's Python examples and the package's doctests run, and the manual's links resolve."""

import doctest
import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import regretless

ROOT_DIRECTORY = Path(__file__).parents[1]
PACKAGE_DIRECTORY = Path(regretless.__file__).parent
PAGES = sorted([*ROOT_DIRECTORY.glob("*.md"), *ROOT_DIRECTORY.glob("docs/**/*.md")])
DOCTEST_MODULES = [
    ".".join(path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(PACKAGE_DIRECTORY.rglob("*.py"))
    if re.search(r"^\s*>>> ", path.read_text("utf-8"), re.MULTILINE)
]


def format_page_id(page):
    return page.relative_to(ROOT_DIRECTORY).as_posix()


def extract_script(page):
    """Return a page's `python` blocks as one script, with the line numbers that they have in the page."""
    text = page.read_text("utf-8")
    script = ""
    for block in re.finditer(r"^```python\n(.*?)^```$", text, re.MULTILINE | re.DOTALL):
        script += "\n" * (text.count("\n", 0, block.start(1)) - script.count("\n")) + block[1]
    return script


def read_prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def list_anchors(page):
    """Return the anchors that GitHub generates for a page's headings."""
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def list_links(page):
    """Return the target file and the anchor, which can be empty, of each relative link."""
    links = re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`\n]*`", "", read_prose(page)))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in links]


@pytest.mark.parametrize("page", [page for page in PAGES if extract_script(page)], ids=format_page_id)
def test_page_python_examples_run(page, tmp_path):
    (tmp_path / "page.py").write_text(extract_script(page), "utf-8")
    process = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize("page", PAGES, ids=format_page_id)
def test_page_links_resolve(page):
    broken_links = [
        (target, anchor)
        for target, anchor in list_links(page)
        if not target.exists() or (anchor and anchor not in list_anchors(target))
    ]
    assert broken_links == []


def test_readme_links_to_every_page_outside_benchmarks():
    linked_pages = {target for target, _ in list_links(ROOT_DIRECTORY / "README.md")}
    manual_pages = {page for page in ROOT_DIRECTORY.glob("docs/**/*.md") if page.parent.name != "benchmarks"}
    assert manual_pages - linked_pages == set()


@pytest.mark.parametrize("module_name", DOCTEST_MODULES)
def test_module_doctests_pass(module_name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = doctest.testmod(importlib.import_module(module_name), optionflags=doctest.ELLIPSIS)
    assert result.attempted > 0
    assert result.failed == 0
