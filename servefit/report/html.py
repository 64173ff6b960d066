"""Fills a template of the pages. Users' text stays text."""

import jinja2
from markupsafe import Markup

from servefit.load.config.summary import plus_minus
from servefit.load.result import PERCENTILES
from servefit.report import charts
from servefit.report.cost import price_basis
from servefit.report.text import METRICS, plain, usd
from servefit.report.verdict import cost_spread


def render(template: str, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: (
            value if isinstance(value, Markup) else "\n".join(map(plain, str(value).split("\n")))
        ),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "usd": usd,
        "plus_minus": plus_minus,
        "basis": price_basis,
        "figure": lambda value, digits=1: f"{value:,.{digits}f}",
    }
    environment.globals |= {
        "cost_spread": cost_spread,
        "METRICS": METRICS,
        "PERCENTILES": PERCENTILES,
        "COLOURS": charts.COLOURS,
        "GREY": charts.GREY,
        "MARKERS": charts.MARKERS,
    }
    return environment.get_template(f"{template}.html.j2").render(values)
