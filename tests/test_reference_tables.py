"""The generated regions of the reference pages."""

import inspect

import pytest

import regretless as rl
from docs import generate


def scale_values(values, factor=2.0, *, clip=None, **options):
    """Scale `values`.

    >>> scale_values([1.0])
    [2.0]

    Args:
        values: The numbers, in
            any order: sorted or not.
        factor: The multiplier, |factor| < 10.

        **options: Other settings.

    Returns:
        A new
        list.

    Raises:
        InputError: If `values` is empty.
    """


@pytest.mark.parametrize(
    "page",
    [page for page in generate.REFERENCE_PAGES if "<!-- end -->" in page.read_text("utf-8")],
    ids=lambda page: page.name,
)
def test_generated_regions_are_current(page):
    assert page.read_text("utf-8") == generate.render_page(page), "run `make docs`"


def test_public_api_lists_every_exported_function_and_class():
    exports = [getattr(package, name) for package in (rl, rl.planning) for name in package.__all__]
    listed_targets = [entry.target for entry in generate.API_ENTRIES]
    assert [each for each in exports if not inspect.ismodule(each) and each not in listed_targets] == []


def test_render_callable_google_docstring_renders_sections_without_doctest():
    assert generate.render_callable("scale_values", scale_values) == [
        "`scale_values(values, factor=2.0, *, clip=None, **options)`",
        "Scale `values`.",
        "| parameter | description |\n"
        "| --- | --- |\n"
        "| `values` | The numbers, in any order: sorted or not. |\n"
        "| `factor` | The multiplier, \\|factor\\| < 10. |\n"
        "| `options` | Other settings. |",
        "**Returns:** A new list.",
        "**Raises `InputError`:** If `values` is empty.",
    ]


@pytest.mark.parametrize("entry", generate.API_ENTRIES, ids=lambda entry: entry.name)
def test_public_api_docstrings_describe_every_parameter(entry):
    for name, function in entry.iter_callables():
        descriptions = generate.read_docstring(function).get_items("Args")
        documented_names = {parameter_name for parameter_name, text in descriptions.items() if text}
        assert documented_names == {parameter.name for parameter in generate.list_parameters(function)}, name


@pytest.mark.parametrize(
    "entry", [entry for entry in generate.API_ENTRIES if entry.fields], ids=lambda entry: entry.name
)
def test_public_api_docstrings_describe_every_field(entry):
    descriptions = generate.read_field_descriptions(entry.target)
    assert [name for name in entry.fields.split() if not descriptions.get(name)] == []
