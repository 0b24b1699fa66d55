"""`chaos mltrain unpack`."""

import shutil
from importlib.metadata import files
from pathlib import Path

import click

from chaosmltrain.activity.errors import Problem


@click.command()
@click.argument("folder", type=click.Path(path_type=Path))
def unpack(folder: Path) -> None:
    """Write the manual's deploy/, examples/ and experiments/ into FOLDER, which must not exist yet."""
    # They are the data files of setup.cfg, and only the installer's record knows where it put those.
    installed = files("chaostoolkit-mltrain") or []
    rbac = next(file for file in installed if file.match("share/chaosmltrain/deploy/rbac.yaml"))
    try:
        shutil.copytree(Path(rbac.locate()).parents[1], folder, ignore=shutil.ignore_patterns("__pycache__"))
    except OSError as error:
        raise Problem(f"Cannot create {folder}: {error.strerror or error}.") from None
    click.echo(f"Wrote {folder}. The manual's paths start there.")
