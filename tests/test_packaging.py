import shutil
import subprocess
import sys
import zipfile


def test_the_wheel_holds_every_module_and_data_file(root, tmp_path):
    source = tmp_path / "source"
    junk = shutil.ignore_patterns(".*", "runs", "build", "*.egg-info", "__pycache__")
    shutil.copytree(root, source, ignore=junk)
    wanted = {path.name for path in source.glob("*.py")} | {"py.typed"}
    for package in ("cli", "client", "server", "training"):
        files = (source / package).rglob("*.*")
        wanted |= {path.relative_to(source).as_posix() for path in files}
    command = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", tmp_path, source]
    subprocess.run(command, check=True, capture_output=True)
    names = zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist()
    assert {
        name.removeprefix("sparring/") for name in names if name.startswith("sparring/")
    } == wanted
