import io
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import mannwhitneyu

from idealobs.dashboard.cli import main
from idealobs.dashboard.cli.roc import analyse_score_table
from idealobs.studies.errors import InputError
from idealobs.studies.roc_analysis import analyse_scores

INPUTS = Path(__file__).parents[1] / "data" / "inputs"


@pytest.fixture
def scores():
    rng = np.random.default_rng(0)
    truth = (rng.uniform(size=120) < 0.35).astype(int)
    first = truth + rng.normal(size=120)
    return pd.DataFrame({"truth": truth, "first": first, "second": (first + rng.normal(size=120)).round()})


@pytest.fixture
def write_table(tmp_path):
    def write(table):
        table.to_csv(tmp_path / "scores.csv", index=False)
        return tmp_path / "scores.csv"

    return write


def compute_reference_auc(table, name):
    present, absent = (table[name][table.truth == truth].dropna() for truth in (1, 0))
    return mannwhitneyu(present, absent).statistic / len(present) / len(absent)


def test_analyse_scores_paired_error_matches_jackknife(scores, write_table):
    def compute_difference(table):
        return compute_reference_auc(table, "first") - compute_reference_auc(table, "second")

    scores = scores.head(40)
    jackknife = pd.Series([compute_difference(scores.drop(row)) for row in scores.index]).groupby(
        scores.truth
    )
    (result,) = analyse_scores(write_table(scores)).differences.itertuples()
    assert result.difference == pytest.approx(compute_difference(scores))
    assert result.standard_error**2 == pytest.approx((jackknife.var(ddof=0) * (jackknife.size() - 1)).sum())


@pytest.mark.parametrize(
    "labels", [("No", "YES"), (False, True), ("signal-absent", "Signal present"), (-1, 1.0)]
)
def test_analyse_scores_text_truth_and_case_ids_give_same_auc(scores, write_table, labels):
    table = scores.assign(
        truth=[labels[value] for value in scores.truth], case_id=range(120), day="2024-01-02"
    )
    estimates = analyse_scores(write_table(table.rename(columns={"truth": "Label"})), "label").estimates
    assert estimates.column.tolist() == ["first", "second"]
    assert estimates.auc.tolist() == pytest.approx(
        [compute_reference_auc(scores, "first"), compute_reference_auc(scores, "second")]
    )


def test_analyse_scores_missing_values_are_excluded_with_notes(scores, write_table):
    scores.loc[:9, "first"] = scores.loc[50, "truth"] = np.nan
    estimates, differences, notes = analyse_scores(write_table(scores))
    assert estimates.auc.tolist() == pytest.approx(
        [compute_reference_auc(scores, "first"), compute_reference_auc(scores, "second")]
    )
    shared = scores.dropna()
    assert differences.difference[0] == pytest.approx(
        compute_reference_auc(shared, "first") - compute_reference_auc(shared, "second")
    )
    assert "line 52" in notes[0]
    assert "line 2 and 9 more" in notes[1]


def test_analyse_scores_separated_or_reversed_scores_add_notes(scores, write_table):
    estimates, _, notes = analyse_scores(
        write_table(scores.assign(first=scores.truth, second=-scores["first"]))
    )
    assert estimates.auc[0] == 1 > estimates.auc_low[0]
    assert estimates.auc[1] < 0.5
    assert all(message in " ".join(notes) for message in ("separates", "degenerate", "below chance"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.assign(truth=1), "0 signal-absent"),
        (lambda table: table.assign(truth=table.truth + 1), "is not a truth"),
        (lambda table: table.assign(truth=[-1, 0, 1] * 40), "both -1 and 0"),
        (lambda table: table.drop(columns="truth"), "no column 'truth'.*--truth"),
        (lambda table: table.assign(first="x", second=None), "no column contains numeric scores"),
        (lambda table: table.assign(first=["1,5", "2.5", "3,5"] * 40), "line 3, column 'first': '2.5'"),
        (lambda table: table.assign(first=["1.5", "2,5", "3.5"] * 40), "line 3, column 'first': '2,5'"),
        (lambda table: table.assign(first=[1, "2 mm"] * 60), "line 3, column 'first': '2 mm'"),
    ],
)
def test_analyse_scores_invalid_table_names_file_and_cause(scores, write_table, change, message):
    with pytest.raises(InputError, match=rf"scores\.csv: .*{message}"):
        analyse_scores(write_table(change(scores)))


def test_roc_command_two_columns_prints_all_sections_and_writes_csv(scores, write_table, tmp_path, capsys):
    analyse_score_table(write_table(scores), "truth", tmp_path / "out.csv")
    written = pd.read_csv(tmp_path / "out.csv")
    assert ",".join(written) == (
        "column,auc,standard_error,auc_low,auc_high,wald_low,wald_high,d_a,absent,present,binormal_a,"
        "binormal_b,binormal_auc,binormal_standard_error,binormal_log_likelihood,binormal_degenerate"
    )
    assert written.auc.tolist() == pytest.approx(
        [compute_reference_auc(scores, "first"), compute_reference_auc(scores, "second")]
    )
    printed = capsys.readouterr().out
    assert all(part in printed for part in (f"{written.auc[0]:.4f}", "Binormal fit", "Paired differences"))


@pytest.mark.parametrize(
    ("file_name", "sheet_name", "column", "expected_auc"),
    [
        ("other-sheets/scores.xlsx", None, "cho", 0.7969),
        ("other-sheets/scores.xlsx", "final", "cho", 0.6797),
        ("savetxt-header/scores.txt", None, "cho", 0.7969),
        ("r-rownames/scores.txt", None, "cho", 0.7969),
        ("wrong-cell/scores.csv", None, "npw", 0.875),
    ],
)
def test_analyse_scores_exported_file_gives_expected_auc(file_name, sheet_name, column, expected_auc):
    estimates = analyse_scores(INPUTS / file_name, sheet_name=sheet_name).estimates
    assert estimates.column.tolist() == [column]
    assert estimates.auc[0] == pytest.approx(expected_auc, abs=5e-5)


def test_analyse_scores_several_sheets_are_named_in_notes_and_errors():
    path = INPUTS / "other-sheets/scores.xlsx"
    assert "Other sheets: 'final'" in analyse_scores(path).notes[0]
    with pytest.raises(InputError, match=r"no column 'label'.*'final'.*--sheet"):
        analyse_scores(path, "label")


@pytest.fixture
def long_table():
    return pd.read_csv(INPUTS / "long-table/scores.csv")


@pytest.mark.parametrize("group_by", [["treatment", "Reader"], ["treatment,reader"]])
def test_roc_command_group_by_writes_one_auc_per_group(long_table, tmp_path, group_by):
    analyse_score_table(INPUTS / "long-table/scores.csv", csv=tmp_path / "out.csv", group_by=group_by)
    estimates = pd.read_csv(tmp_path / "out.csv", index_col=["treatment", "reader"])
    expected = long_table.groupby(["treatment", "reader"]).apply(compute_reference_auc, "rating")
    assert estimates.auc.to_dict() == pytest.approx(expected.to_dict())
    assert estimates.auc[1].tolist() == pytest.approx([0.4467, 0.5133, 0.4311, 0.4733], abs=5e-5)
    assert (estimates.absent + estimates.present == 30).all()


@pytest.mark.parametrize(
    "change",
    [
        lambda table: table,
        lambda table: table.drop(index=[3, 77]),
        lambda table: table.drop(columns="case"),
        lambda table: table.drop(columns="case").assign(id=range(240)),
        lambda table: table.assign(id=range(240), image=range(240)),
        lambda table: table.rename(columns={"case": "Fall"}),
        lambda table: table.assign(rating=table.rating.round(), reader="R" + table.reader.astype(str)),
    ],
)
def test_analyse_scores_repeated_cases_suggests_group_columns(long_table, write_table, change):
    path = write_table(change(long_table))
    with pytest.raises(InputError, match="Use --group-by reader --group-by treatment for"):
        analyse_scores(path)
    with pytest.raises(InputError, match="Use --group-by treatment --group-by reader for"):
        analyse_scores(path, group_by=["treatment"])
    assert (
        len(analyse_scores(path, group_by=["reader", "treatment"]).estimates.query("column == 'rating'")) == 8
    )


def test_analyse_scores_duplicate_row_names_both_lines(scores, write_table):
    with pytest.raises(InputError, match=r"case '7' is repeated on lines 9 and 122.*Keep one row"):
        analyse_scores(write_table(scores.assign(case=range(120)).iloc[[*range(120), 7]]))


def test_analyse_scores_case_numbers_per_class_are_not_repeats(scores, write_table):
    table = scores.assign(case=scores.groupby("truth").cumcount(), reader=[1, 2] * 60)
    assert analyse_scores(write_table(table)).estimates.auc[0] == pytest.approx(
        compute_reference_auc(scores, "first")
    )


def test_analyse_scores_group_by_compares_columns_within_groups(scores, write_table):
    table = scores.assign(column=["none", "Hann"] * 60)
    differences = analyse_scores(write_table(table), group_by=["column"]).differences
    assert differences.group_column.tolist() == ["none", "Hann"]
    group = table[1::2]
    expected = compute_reference_auc(group, "first") - compute_reference_auc(group, "second")
    assert differences.difference[1] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "message"),
    [("truth", "cannot be the truth"), ("dose", "no column 'dose'"), ("site", "line 3, column 'site'")],
)
def test_analyse_scores_invalid_group_column_is_rejected(scores, write_table, name, message):
    with pytest.raises(InputError, match=message):
        analyse_scores(write_table(scores.assign(site=["A", None] * 60)), group_by=[name])


def test_analyse_scores_several_images_per_patient_adds_note(scores, write_table):
    notes = analyse_scores(write_table(scores.assign(patient=np.arange(120) // 4, image=range(120)))).notes
    assert "'patient' has repeated values" in notes[0]


def test_roc_command_ascii_stdout_escapes_column_name(scores, write_table, monkeypatch):
    path = write_table(scores.rename(columns={"first": "\xb5"}))
    monkeypatch.setenv("DASK_DISTRIBUTED__LOGGING__DISTRIBUTED", "critical")
    monkeypatch.setattr(sys, "argv", ["idealobs", "roc", str(path)])
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(output := io.BytesIO(), "ascii", write_through=True))
    with pytest.raises(SystemExit, match=r"^0$"):
        main()
    assert rb"\xb5" in output.getvalue()
