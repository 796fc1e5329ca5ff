import csv
from decimal import Decimal

from tests.acceptance.conftest import POLICY


def test_a_job_is_priced_shown_and_put_on_a_statement(site):
    (site.folder / "priced.yaml").write_text(POLICY.replace("4}}", "4}, price: 3600}"))
    site.cli("apply", "priced.yaml")
    job = site.submit("vision", "sleep 0.2", "--gpus", "1", "--label", "model==m")
    site.until(job, "succeeded")
    seconds = Decimal(str(site.client().job(job).runtime_seconds))

    costs = site.json("costs", "show", "--where", f"job={job}", "--by", "job,model")
    assert Decimal(costs["total"]) == seconds
    assert costs["rows"][0]["keys"] == {"job": job, "model": "=m"}
    assert "vision" in site.cli("costs", "show").stdout
    table = site.cli("costs", "show", "--account", "vision", "--by", "model", "--csv").stdout
    assert table.splitlines()[1].startswith("'=m,owned,")

    focus = site.cli("costs", "statement", costs["start"][:7], "--account", "vision", "--focus")
    (line,) = csv.DictReader(focus.stdout.splitlines())
    assert abs(Decimal(line["BilledCost"]) - seconds) <= Decimal("0.01")
    assert "draft" in focus.stderr
    assert "2020-01 has no costs" in site.cli("costs", "close", "2020-01", code=1).stderr

    for arguments, complaint in {
        "--by acount": 'did you mean "account"',
        "--from 1/2/2026": "write it like 2026-09-01",
        "--from 2026-01-01 --to 2026-01-01": "the last date is left out",
    }.items():
        assert complaint in site.cli("costs", "show", *arguments.split(), code=1).stderr
