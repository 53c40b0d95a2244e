"""Print the oldest allowed version of each required dependency, as arguments for pip."""

import tomllib
from pathlib import Path

for requirement in tomllib.loads(Path("pyproject.toml").read_text())["project"]["dependencies"]:
    if ";" not in requirement:  # a limit for one platform
        name, version = requirement.split(">=")
        print(f"{name}=={version}")
