import json


def test_the_quick_experiment_shows_the_published_pattern(cli, tmp_path):
    code, said, error = cli("reproduce", "--quick", "--out", tmp_path / "out")
    assert code == 0, error
    assert "47.0 / 75.2 / 64.9" in said and "simulated" in said
    assert {path.stem for path in (tmp_path / "out").glob("*.png")} == {"doses", "histograms", "boxes"}
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    d98, ring = summary["table"]["CTV D98"], summary["table"]["Inner ring mean"]
    for kind in ("predicted", "automatic", "hand-written"):
        assert d98[kind]["min"] > d98["non-robust"]["min"] + 5
    assert ring["automatic"]["mean"] > ring["non-robust"]["mean"]  # robustness has its price
    assert summary["search"]["0.3"]["predicted_d98"] > summary["search"]["0.0"]["predicted_d98"]
