"""Plots and the report, on a model whose users' text tries to be markup and mathematics."""

from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from command import run
from matplotlib.colors import to_hex

import hmmc
from hmmc.plots.catalogue import KINDS
from hmmc.plots.style import state_colours

TITLE = "</title><script>alert(1)</script>"
MODEL = f"""
hmm(states = c("_calm $x^$", "<b wild"), sequence = "id", covariates = "temp", name = "{TITLE}",
  observation = list(
    `<img src=x> $\\frac$` = Gaussian(Gaussian(0, 5), Exponential(1)), n = Poisson(Gamma(2, 1))),
  transition = TransitionSoftmax(Gaussian(0, 2), u = c(1, scale(temp))))
"""


@pytest.fixture(scope="module")
def fit():
    model = hmmc.parse(MODEL)
    column = model.ir.observed[0].source
    truth = {f"{column}.mu": [0, 4], f"{column}.sigma": [1, 1], "n.lambda": [1, 4], "initial": [0.5, 0.5]}
    template = pd.DataFrame({"id": np.repeat(["$a", "b$"], 100), "temp": np.sin(np.arange(200.0))})
    table = model.fix(truth | {"uBeta": [[-2, 1], [-2, 0]]}).simulate(like=template, seed=1)
    return model.fit(table, draws=200, seed=1, progress=False)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((kind, {}) for kind in KINDS if kind != "forecast"),
        ("forecast", {"horizon": 3, "sequence": "b$", "future": {"id": ["$a", "b$"] * 3, "temp": [0.0] * 6}}),
        ("states", {"sequence": "b$"}),
        ("predictive", {"style": "cdf"}),
        ("predictive", {"style": "box"}),
        ("statistics", {"functions": {"mean": np.mean, "sd": np.std}, "n": 20}),
        ("effects", {"what": "stationary", "at": {"temp": [-1, 0, 1]}}),
    ],
)
def test_each_plot_draws_something(fit, kind, options):
    figure = fit.plot(kind, **options)
    assert figure.png().startswith(b"\x89PNG")
    assert figure.axes[0].has_data()


def test_the_shading_is_the_decoded_path(fit):
    path = fit.decode(parts="state")["state"].cat.codes.to_numpy()
    bands = fit.plot("states").axes[0].collections
    for k, colour in enumerate(state_colours(2)):
        assert to_hex(bands[k].get_facecolor()[0]) == to_hex(colour)
        inside = bands[k].get_paths()[0].contains_points([(t, 0.5) for t in range(len(path))])
        assert (inside == (path == k)).all()


def test_the_weighted_densities_sum_to_one(fit):
    for panel in fit.plot("densities").axes:
        x, total = panel.lines[-1].get_data()
        assert total.sum() * (x[1] - x[0]) == pytest.approx(1, abs=0.03)


def test_a_long_series_is_drawn_in_bins(fit):
    table = fit.data.table.iloc[np.tile(np.arange(100), 300)]
    shapes = fit.plot("states", data=table).axes[0].collections
    assert max(len(path.vertices) for shape in shapes for path in shape.get_paths()) < 5000


def test_mistakes_name_the_choices(fit):
    with pytest.raises(hmmc.HmmcError, match="The kinds are"):
        fit.plot("state")
    with pytest.raises(hmmc.HmmcError, match="It takes: data, sequence"):
        fit.plot("states", seq=1)
    with pytest.raises(hmmc.HmmcError, match="one value of each covariate"):
        fit.plot("transitions", at={"temp": [0, 1]})


def test_the_residuals_that_are_drawn_are_those_of_the_table(fit):
    drawn = fit.plot("residuals").axes[2].lines[-1].get_ydata()
    np.testing.assert_array_equal(drawn, np.sort(fit.residuals()["n"]))


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts += filter(None, [data.strip()])


def test_the_report_leads_with_a_verdict_and_keeps_text_as_text(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    run("report", tmp_path / "fit.nc", "-o", tmp_path / "report.html")
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert page.texts[2] == TITLE
    assert page.texts[3].startswith("This fit can be" if fit.result.converged else "This fit cannot")
    assert not {"script", "link", "b"} & {tag for tag, _ in page.tags}
    sources = [attrs["src"] for _, attrs in page.tags if "src" in attrs]
    assert len(sources) == 11
    assert all(source.startswith("data:image/png") for source in sources)
    assert "img" not in dict(Page(fit._repr_html_()).tags)
