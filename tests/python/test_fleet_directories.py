"""A fleet whose members watch one model directory."""

from fleets import journal
from serving import until


def test_a_placed_programs_new_version_waits_for_one_load(fleet, tmp_path):
    def publish(version, factor):
        (folder := tmp_path / f"models/journal/{version}").mkdir(parents=True)
        journal(tmp_path, factor=factor).rename(folder / "model.rota")

    publish(3, 1)
    members = a, b = fleet.form(2, tmp_path / "models", "--watch", "--watch-interval=0.01")
    a.place("journal", "pin", "b")
    publish(7, -1)
    until(lambda: all("is placed in the fleet" in each.log.read_text() for each in members))
    assert a.must("POST", "/v2/models/journal/versions/3/generate", {"x": 5})["answer"] == [5, 1]
    a.must("POST", "/v2/repository/models/journal/load")
    until(lambda: [each.program("journal")["version"] for each in members] == [7, 7])
    until(lambda: b.role("journal") == "owner")
    assert a.must("POST", "/v2/models/journal/versions/7/generate", {"x": 1})["answer"] == [6, -2]
