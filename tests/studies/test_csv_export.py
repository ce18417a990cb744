import pandas as pd

from idealobs.studies.csv_export import format_csv


def test_format_csv_escapes_formulas_and_keeps_precision():
    table = pd.DataFrame({"=sum": ["=1+1", "@A1", "LEHR", None], "auc": [-0.1 - 0.2, 1, 2, 3]})
    assert format_csv(table) == "'=sum,auc\n'=1+1,-0.30000000000000004\n'@A1,1.0\nLEHR,2.0\n,3.0\n"
