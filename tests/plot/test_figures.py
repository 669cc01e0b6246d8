import html.parser

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_array_equal

import polyad as pa
import reference as ref

NASTY = ["<script>alert(1)</script>", "=1+1", r"$\bad{$", "a&b", '"><img src=x>', "日本"]
DAYS = np.arange("2024-01-01", "2024-01-05", dtype="datetime64[D]")


@pytest.fixture
def data(rng):
    values = ref.noisy(rng, ref.positive_rank_two(), 0.02)
    values[0, 0, 0] = np.nan
    return pa.Labelled(values, {"<b>sample": NASTY, "nm": [254, 253, 252, 251, 250], "day": DAYS})


def test_factors_are_drawn_on_their_axes(data):
    model = pa.cp(data, 2).model
    _, spectrum, days = pa.plot.factors(model, figure=Figure()).axes
    assert_array_equal(spectrum.lines[1].get_xydata(), np.c_[250:255, model.factors[1][::-1, 1]])
    assert_array_equal(days.lines[0].get_xdata(), DAYS)
    assert spectrum.get_xlabel() == "nm"


def test_the_other_plots_show_their_numbers(data):
    choice = pa.select_rank(data, 3)
    fit, options = choice.fit, {"figure": Figure()}
    assert_array_equal(
        pa.plot.convergence(fit, **options).axes[0].lines[0].get_ydata(), fit.history
    )
    drawn = pa.plot.rank_selection(choice, figure=Figure()).axes[0].lines[1].get_ydata()
    assert_array_equal(drawn, choice.table["held_out"])
    drawn = pa.plot.residuals(data, fit, figure=Figure()).axes[0].lines[0].get_xydata()
    assert_array_equal(drawn.T, [pa.diagnostics.leverage(fit), pa.diagnostics.residuals(data, fit)])


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts, self.sources = set(), [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)


@pytest.mark.filterwarnings("ignore::polyad.ConvergenceWarning")
@pytest.mark.parametrize("function", [pa.select_rank, pa.tucker, pa.tensor_train])
def test_the_report_is_whole_and_labels_stay_text(tmp_path, data, function):
    result = function(data, 2)
    pa.report(tmp_path / "r.html", result, data, title=NASTY[0])
    page = Page((tmp_path / "r.html").read_text(encoding="utf-8"))
    assert set(NASTY) <= set(page.texts)
    assert not (page.tags | Page(getattr(result, "fit", result)._repr_html_()).tags) & {
        "script",
        "b",
    }
    assert len(page.sources) >= 4
    assert all(source.startswith("data:image/png") for source in page.sources)
