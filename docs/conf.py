"""Sphinx's settings. The site's root is the checkout's, so each link works in both places."""

project = html_title = "seqjax"
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**", "experiments/README.md"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_copy_source = False
myst_heading_anchors = 3

default_role = "literal"
autodoc_default_options = {"members": True}
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # the shapes are in the docstrings, and would bury the signatures
autodoc_preserve_defaults = True
napoleon_use_ivar = True
napoleon_attr_annotations = False


def _is_plumbing(app, what, name, member, skip, options):
    """Leave out other libraries' hooks, and the placeholder text of named tuples' fields."""
    alias = (getattr(member, "__doc__", None) or "").startswith("Alias for field")
    is_hook = name.startswith("tree_") or name.endswith(("_request", "_routing"))
    return True if alias or is_hook else None


def setup(app):
    """Register the filter."""
    app.connect("autodoc-skip-member", _is_plumbing)
