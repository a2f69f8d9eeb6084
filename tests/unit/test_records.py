"""The records of runs, the page that they make, and the parts of adding a release."""

import subprocess
from pathlib import Path

from rlshim._cli import records
from rlshim._releases import table
from rlshim._releases.table import NEWEST, RELEASES, Release
from scripts import add_release, findings, matrix, runs

ROOT = Path(__file__).parents[2]


def test_the_compatibility_matrix_is_that_of_its_records():
    page = (ROOT / "compat_matrix.md").read_text()
    assert page == matrix.render(runs.kept()), "run: tox -e matrix"


def test_a_record_counts_whatever_its_commit_and_a_missing_one_costs_no_other():
    kept = {f"ray{each.name}": {**runs.kept()["ray1.11"], "commit": "0ldc0de"} for each in RELEASES}
    del kept[f"ray{NEWEST.name}"]
    page = matrix.render(kept)
    assert f"The suite has passed on {len(RELEASES) - 1} of {len(RELEASES)}" in page
    assert "| passed on `0ldc0de` |" in page and f"| {NEWEST.name} | not run |" in page


def ran(work_dir, name, *, is_whole=True, has_ended=True, outcomes=None):
    (work_dir / name).mkdir()
    runs.start(work_dir / name, "3.11", is_whole=is_whole)
    if outcomes:
        records.write(work_dir / name / records.NAME, outcomes)
    if has_ended:
        runs.finish(work_dir / name, has_passed=True)


def test_each_whole_run_is_kept_under_its_releases_name(tmp_path):
    ran(tmp_path, "lint")
    ran(tmp_path, "thorough-raynewest", outcomes={"ray": "2.99.1"})
    ran(tmp_path, "ray2.6", is_whole=False)
    ran(tmp_path, "ray2.7", has_ended=False)
    runs.keep_all(tmp_path, tmp_path)
    kept = runs.kept(tmp_path)
    assert list(kept) == ["lint", "thorough-ray2.99"]
    assert kept["lint"]["passed"] and kept["lint"]["commit"] == runs.commit()


def test_the_commit_is_marked_if_what_is_tested_differs_from_it(tmp_path):
    def git(*words):
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
        subprocess.run(["git", *identity, *words], cwd=tmp_path, check=True, capture_output=True)

    git("init")
    git("commit", "--allow-empty", "-m", "Start")
    (tmp_path / "README.md").touch()
    clean = runs.commit(tmp_path)
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests" / "new.py").touch()
    assert len(clean) == 7 and runs.commit(tmp_path) == f"{clean}+"


def test_a_row_is_added_or_takes_the_place_of_an_earlier_patch():
    source = Path(table.__file__).read_text()
    last = '    Release("{}", "{}", "{}"),\n'.format(*NEWEST)
    row = '    Release("9.0.1", "2040-01-01", "3.12-3.15"),\n'
    assert add_release.with_row(source, NEWEST) == source
    added = add_release.with_row(source, Release("9.0.1", "2040-01-01", "3.12-3.15"))
    assert added == source.replace(last, last + row)
    patched = add_release.with_row(source, NEWEST._replace(version=f"{NEWEST.name}.99"))
    assert patched == source.replace(last, last.replace(NEWEST.version, f"{NEWEST.name}.99"))


def test_changed_and_lost_members_are_listed():
    before = {"A.same": "1", "A.edited": "2", "A.lost": "3"}
    after = {"A.same": "1", "A.edited": "4", "A.lost": None, "A.new": "5"}
    assert add_release.changed_members(before, after) == ["A.edited: changed", "A.lost: GONE"]


def test_findings_are_grouped_and_a_fault_of_rlshims_shows():
    def found(ours):
        topics = {"transitions": ["a habit"], "targets": [], "restores": ["counters"]}
        return {"old": {name: {"plain": x, "rlshim": ours} for name, x in topics.items()}}

    probed = {"1.11": found([]), "1.12": found([]), "2.0": found(["PPO"]), "2.1": {"old": {}}}
    rows = findings.table(probed, briefly=True).splitlines()[2:]
    assert (
        rows[0] == "| 1.11-1.12 | old | wrong in 1 of 4 envs | right | lose counters | all right |"
    )
    assert len(rows) == 2 and rows[1].startswith("| 2.0 |") and "WRONG" in rows[1]
    assert findings.coverage(probed).startswith("Not probed: 1.13, 2.1-")


def test_the_matrix_has_a_column_for_each_test_file():
    named = [f"test_{name}.py" for names in matrix.FEATURES.values() for name in names]
    assert sorted(named) == sorted(
        x.name
        for part in ("integration", "old_ray", "pairs", "releases", "stored")
        for x in (ROOT / "tests" / part).glob("test_*.py")
    )
