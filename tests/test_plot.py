import numpy as np
import pytest
from matplotlib import pyplot
from support import S, Y, close, every_source, streamed

import jaxauc


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def legend(ax):
    ax.figure.canvas.draw()
    return [text.get_text() for text in ax.get_legend().get_texts()]


@every_source
def test_roc(source):
    ax = jaxauc.plot.roc(source(Y, S))
    assert legend(ax) == ["AUC 0.750", "Chance"]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("False positive rate", "True positive rate")
    close(ax.lines[0].get_data(), [[0, 0, 0.5, 0.5, 1], [0, 0.5, 0.5, 1, 1]])
    close(ax.lines[1].get_data(), [[0, 1], [0, 1]])


@every_source
def test_pr(source):
    ax = jaxauc.plot.pr({"model": source([*Y, 0], [*S, 0])})
    assert legend(ax) == ["model (area 0.797, AP 0.833)", "Chance"]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("Recall", "Precision")
    close(ax.lines[0].get_data(), [[0, 0.5, 0.5, 1, 1, 1], [1, 1, 1 / 2, 2 / 3, 1 / 2, 2 / 5]])
    close(ax.lines[1].get_ydata(), 0.4)


@pytest.mark.parametrize("draw", [jaxauc.plot.roc, jaxauc.plot.pr])
def test_names_are_shown_as_typed_over_several_calls(draw):
    names = ["_hidden", r"$5 and \nonsense$", 7]
    _, ax = pyplot.subplots()
    ax.plot([0.2], [0.9], "o", label="target")
    draw({name: streamed(Y, S) for name in names[:2]}, ax=ax)
    assert draw({names[2]: streamed(Y, S)}, ax=ax) is ax
    assert [text.split(" (")[0] for text in legend(ax)] == [*map(str, names), "target", "Chance"]


def test_a_curve_for_each_label():
    state = streamed(np.stack([Y, 1 - Y], 1), np.stack([S, S], 1), num_labels=2)
    assert legend(jaxauc.plot.roc(state))[:2] == ["Label 0 (AUC 0.750)", "Label 1 (AUC 0.250)"]
