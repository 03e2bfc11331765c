"""The Sphinx configuration. Run from the repository root: sphinx-build -W docs docs/_build"""

import re

from docutils import nodes
from docutils.utils.math.latex2mathml import tex2mathml
from sphinx import addnodes

import hedgerow

project = html_title = "hedgerow"
release = hedgerow.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]
smartquotes_action = "D"  # Convert only dashes: the quotes of "auto" in a docstring are Python syntax.

html_theme = "furo"
html_show_copyright = html_copy_source = False
html_math_renderer = "mathml"
html_static_path = html_css_files = ["manual.css"]

# These match the Markdown dialect of repository browsers, so that a page renders the same in both.
myst_enable_extensions = ["dollarmath"]
myst_fence_as_directive = ["math"]
myst_heading_anchors = 3

default_role = "py:obj"
add_module_names = False
toc_object_entries_show_parents = "hide"
autodoc_typehints = "none"
autodoc_member_order = "groupwise"
autodoc_default_options = {"members": True, "undoc-members": True, "inherited-members": "object, dict, BaseException"}
napoleon_google_docstring = napoleon_use_param = napoleon_use_rtype = False
napoleon_custom_sections = [("Attributes", "params_style")]  # One entry may list several attributes.

_SCIKIT_LEARN_METHOD_PATTERN = re.compile(r"[gs]et_params|score|get_metadata_routing|set_\w+_request")


def _should_skip_member(app, object_type, name, member, is_skipped, options):
    """Return True for data attributes, which the class docstring describes, and for scikit-learn's common methods.

    None leaves the decision to autodoc.
    """
    is_data_attribute = not (callable(member) or hasattr(member, "__get__"))
    if is_data_attribute or _SCIKIT_LEARN_METHOD_PATTERN.fullmatch(name):
        return True
    return None


def _convert_docstring(app, object_type, name, member, options, lines):
    """Convert the docstring `lines` to valid reStructuredText, in place.

    Docstrings are written for `help`, where a sentence may end a parameter list and |w| is a norm.
    """
    text = re.sub(r"\n\n(?=The other parameters)", "\n\n\n", "\n".join(lines))
    text = re.sub(r"(``.*?``)|\|", lambda match: match[1] or r"\|", text)
    lines[:] = text.split("\n")


def _link_classes_across_modules(app, doctree):
    """Make a bare reference to a public class, such as `SVC`, resolve from the page of any module."""
    for node in doctree.findall(addnodes.pending_xref):
        target = node["reftarget"]
        if target in hedgerow.__all__ and target[0].isupper():
            node["refspecific"] = True


def _write_mathml(writer, node):
    """Write the formula `node` as MathML, which browsers render without a script or a network connection."""
    is_block = isinstance(node, nodes.math_block)
    formula = tex2mathml(node.astext().strip(), as_block=is_block)
    writer.body.append(f'<div class="formula">{formula}</div>' if is_block else formula)
    raise nodes.SkipNode


def setup(app):
    app.connect("autodoc-skip-member", _should_skip_member)
    app.connect("autodoc-process-docstring", _convert_docstring, priority=400)  # before napoleon
    app.connect("doctree-read", _link_classes_across_modules)
    app.add_html_math_renderer("mathml", (_write_mathml, None), (_write_mathml, None))
