"""Sphinx's settings for the manual, which `make docs` builds.

reference/api.md lists the public names in plain Markdown, so that it can be read as it is. Here
each name gets a page from its docstring, and each list becomes a table of links to those pages.
"""

import inspect
import pkgutil
import re
import shutil
from pathlib import Path

from numpydoc.xref import DEFAULT_LINKS

import dcv

project = "dcv"
release = dcv.__version__
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]
html_theme = "furo"
html_title = f"dcv {release}"
html_show_copyright = False
myst_heading_anchors = 4

add_module_names = False
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_typehints = "none"  # the docstrings give the types, with their shapes
autosummary_generate = False
toc_object_entries_show_parents = "hide"

_DOCS = Path(__file__).resolve().parent
_API_PAGE = _DOCS / "reference" / "api.md"
_LISTED = re.compile(r"^- `(dcv[\w.]+)`\n", re.MULTILINE)
_NAMES = _LISTED.findall(_API_PAGE.read_text("utf-8"))

numpydoc_show_class_members = False
numpydoc_xref_param_type = True
numpydoc_xref_ignore = "all"
numpydoc_xref_aliases = {
    # numpydoc would link these to the manuals of Python and NumPy, which takes the internet.
    **{word: word for word in DEFAULT_LINKS},
    **{name.split(".")[-1]: f"~{name}" for name in _NAMES if name.split(".")[-1][0].isupper()},
}


def setup(app):
    app.connect("config-inited", _write_pages)
    app.connect("source-read", _lists_to_tables)
    app.connect("source-read", _name_outside_files)
    app.connect("autodoc-skip-member", _is_left_out)
    app.connect("missing-reference", _unlink_term)


def _write_pages(app, config):
    folder = _API_PAGE.with_name("generated")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for name in _NAMES:
        (folder / f"{name}.rst").write_text(_page(name), "utf-8")


def _page(name):
    module, _, last = name.rpartition(".")
    title = name if module in ("dcv", "dcv.plot") else last
    value = pkgutil.resolve_name(name)
    if inspect.ismodule(value):
        body = f".. automodule:: {name}"
    elif inspect.isclass(value):
        # A class that dcv makes for you shows no arguments.
        arguments = "()" * (title == last or value is dcv.Result)
        body = f".. autoclass:: {last}{arguments}\n   :members:\n   :inherited-members:"
    else:
        body = f".. autofunction:: {last}"
    return f"{title}\n{'=' * len(title)}\n\n.. currentmodule:: {module}\n\n{body}\n"


def _lists_to_tables(app, docname, source):
    def table(match):
        names = "".join(f"   ~{name}\n" for name in _LISTED.findall(match[0]))
        options = "   :toctree: generated\n   :signatures: none\n"
        return f"```{{eval-rst}}\n.. autosummary::\n{options}\n{names}```\n"

    if docname == "reference/api":
        source[0] = re.sub(f"(?:{_LISTED.pattern})+", table, source[0], flags=re.MULTILINE)


def _name_outside_files(app, docname, source):
    """A link to a file of the checkout that is no page of the manual becomes its path."""

    def named(link):
        file = ((_DOCS / docname).parent / link[2]).resolve()
        if file.is_relative_to(_DOCS) or not file.exists():
            return link[0]
        return f"{link[1]} (`{file.relative_to(_DOCS.parent).as_posix()}`)"

    source[0] = re.sub(r"\[([^]]+)\]\((\.\./[^)#]+)[^)]*\)", named, source[0])


def _is_left_out(app, what, name, member, skip, options):
    """Leave out what scikit-learn documents, and the attributes that their class describes."""
    function = getattr(member, "fget", member)
    is_own = inspect.isfunction(function) and function.__module__.startswith("dcv.")
    return skip or name.endswith("_") or not (is_own and function.__doc__)


def _unlink_term(app, env, node, text):
    """An inherited attribute's docstring may link to scikit-learn's glossary. Keep the text."""
    return text if node["reftype"] == "term" else None
