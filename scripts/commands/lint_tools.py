"""Installs what .ci/run needs; prints the path of pg_config, then where ruff and mypy are."""

from commands.entry import run_command
from commands.environment import python_environment
from commands.prerequisites import install_prerequisites
from commands.suites import SUITES, packages_for


def main() -> int:
    packages = ["clang-format", "clang-tidy", "shellcheck", *packages_for(SUITES)]
    print(install_prerequisites(broker=True, python=True, e2e=True, extra=packages))
    print(python_environment(linters=True))
    return 0


if __name__ == "__main__":
    run_command(main)
