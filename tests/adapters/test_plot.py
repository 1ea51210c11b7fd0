import numpy as np
import pytest
from matplotlib import pyplot
from scipy import stats
from support import S, Y, binormal, close, every_source, streamed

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
    close(*ax.lines[1].get_data())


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


def test_det_is_in_normal_deviates():
    ax = jaxauc.plot.det(jaxauc.exact(Y, S))
    assert legend(ax) == ["EER 0.500", "Equal errors"]
    close(ax.lines[0].get_data(), [[0, 0, 0.5, 0.5, 1], [1, 0.5, 0.5, 0, 0]])
    rates = np.array([1e-4, 0.01, 0.5])
    for axis in ax.xaxis, ax.yaxis:
        close(axis.get_transform().transform(rates), stats.norm.ppf(rates), 1e-4)


def test_calibration_skips_empty_bins():
    ax = jaxauc.plot.calibration(jaxauc.exact(Y, np.log(S / (1 - S))), from_logits=True, num_bins=4)
    assert legend(ax) == ["ECE 0.400", "Calibrated"]
    close(ax.lines[0].get_data(), np.float32([S, Y]))


def test_digits_tell_models_apart_and_from_one():
    def nearly_perfect(wrong):
        return jaxauc.exact([1, 0, 0], [1, 0, 2], [1, 1 - wrong, wrong])

    ax = jaxauc.plot.roc(nearly_perfect(2e-4), label="a")
    assert legend(ax)[0] == "a (AUC 0.9998)"
    jaxauc.plot.roc({"b": nearly_perfect(2.3e-4)}, ax=ax, ls="--", color="black")
    assert legend(ax)[:2] == ["a (AUC 0.99980)", "b (AUC 0.99977)"]
    assert (ax.lines[2].get_linestyle(), ax.lines[2].get_color()) == ("--", "black")


def many(num_labels, seed=0):
    rows = (x.reshape(-1, num_labels) for x in binormal(60 * num_labels, seed))
    return jaxauc.exact(*rows, num_labels=num_labels)


@pytest.mark.parametrize(("models", "labels"), [(1, 1), (12, 1), (1, 14), (2, 14), (2, 500)])
@pytest.mark.parametrize("inches", [None, 3, 7])
@pytest.mark.slow
def test_the_axes_keep_their_size_and_the_legend_fits(models, labels, inches):
    ax = inches and pyplot.subplots(figsize=(inches, inches), layout="constrained")[1]
    ax = jaxauc.plot.roc({f"model {i}": many(labels, i) for i in range(models)}, ax=ax)
    entries, page = legend(ax), ax.figure.bbox
    box, room = ax.get_legend().get_window_extent(), ax.get_window_extent()
    assert min(room.size) > 0.75 * page.height
    assert page.contains(*box.p0) and page.contains(*box.p1)
    assert not box.overlaps(room) or np.prod(box.size) < 0.3 * np.prod(room.size)
    curves = ax.lines[:-1]
    assert len(curves) == models * labels
    if labels == 500:
        assert entries[0].startswith("model 0: 500 curves\nmean AUC 0.8")
    else:
        assert len({(line.get_color(), line.get_linestyle()) for line in curves}) == len(curves)
        assert len(entries) == len(curves) + 1 or (inches and entries[-2].endswith(" more"))


@pytest.mark.parametrize("later", [(1, 1), (2, 1), (1, 2), (1, 3)])
def test_a_later_call_repeats_no_style(later):
    ax = jaxauc.plot.roc({"a": many(2), "b": many(2, 1)})
    models, labels = later
    x = many(labels) if labels > 1 else jaxauc.exact(Y, S)
    jaxauc.plot.roc(dict.fromkeys(range(models), x), ax=ax)
    styles = [(line.get_color(), line.get_linestyle()) for line in ax.lines if "AUC" in str(line)]
    assert len(set(styles)) == len(styles) == 4 + models * labels


@pytest.mark.parametrize("first", [False, True])
def test_a_log_axis(first):
    _, ax = pyplot.subplots()
    ax.set_xscale("log" if first else "linear")
    jaxauc.plot.roc(jaxauc.exact(*binormal(20_000)), ax=ax).set_xscale("log")
    ax.figure.canvas.draw()
    assert min(ax.get_window_extent().size) > 300
    assert 5e-5 < ax.get_xlim()[0] < 1e-4 and 1 <= ax.get_xlim()[1] < 1.2


def test_names_of_slices_and_labels():
    state = jaxauc.init(num_thresholds=9, num_labels=2, num_slices=2)
    state = jaxauc.update(state, np.stack([Y, 1 - Y], 1), np.stack([S, S], 1), slices=0)
    with pytest.warns(jaxauc.NaNWarning) as caught:
        ax = jaxauc.plot.roc(state, names=(["_NZ", "$US$"], ["click", "buy"]))
    assert len(caught) == 1
    assert legend(ax)[1:3] == ["_NZ, buy (AUC 0.250)", "$US$, click (no AUC)"]
    with pytest.raises(ValueError, match="each of 4 curves, or be a pair"):
        jaxauc.plot.roc(state, names=["click", "buy"])
    with pytest.raises(TypeError, match="takes a state"):
        jaxauc.plot.roc(S)
    with pytest.raises(TypeError, match=r"exact\(labels, scores\)"):
        jaxauc.plot.roc(Y, S)


def test_quantile_calibration_fills_the_axes():
    scores = np.repeat([0.01, 0.03], 100)
    x = jaxauc.exact(np.arange(200) >= 196, scores)
    ax = jaxauc.plot.calibration(x, num_bins=2, strategy="quantile")
    close(ax.lines[0].get_xydata(), [[0.01, 0], [0.03, 0.04]])
    close([ax.get_xlim(), ax.get_ylim()], [[0, 0.044]] * 2, 1e-3)
