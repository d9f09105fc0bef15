import subprocess
import sys
import zipfile

from project import ROOT, Project, tiny


def test_the_wheel_carries_the_workflow_and_snakemakes_own_report_works(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(*tmp_path.glob("*.whl")) as wheel:
        wheel.extractall(tmp_path / "site")
    project = Project(tmp_path / "work", tiny(measures=["entropy"]), preloaded=False)
    project.env["PYTHONPATH"] = str(tmp_path / "site")
    project.run("--printshellcmds", "--verbose")
    assert str(tmp_path / "site/shiftgauge/bundle/Snakefile") in project.output
    assert "entropy_target" in (project.folder / "results/tiny/report.html").read_text()
    project.run("--report", "snakemake.html")
    assert "fig6.png" in (project.folder / "snakemake.html").read_text()
