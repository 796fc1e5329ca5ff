"""Reports as one HTML file with charts, which asks nothing of the network."""

from collections.abc import Callable, Mapping
from functools import cache

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from fairgpu.formats.charts import Figure, plotly_script


def render_document(
    package: str,
    template: str,
    charts: Mapping[str, Figure],
    filters: Mapping[str, Callable[..., str]],
    **values: object,
) -> str:
    """The template extends `document.html`, and has an element with each chart's id."""
    pages = _pages(package)
    pages.filters |= filters
    return pages.get_template(template).render(charts=charts, plotly=plotly_script(), **values)


@cache
def _pages(package: str) -> Environment:
    """It keeps its templates compiled."""
    loader = ChoiceLoader([PackageLoader(package, "."), PackageLoader("fairgpu.formats")])
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    pages.filters["whole"] = "{:,.0f}".format
    return pages
