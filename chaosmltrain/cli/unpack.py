"""`chaos mltrain unpack`."""

import shutil
from importlib.metadata import files
from pathlib import Path

import click

from chaosmltrain.activity.messages import Problem


@click.command()
@click.argument("folder", type=click.Path(path_type=Path))
def unpack(folder: Path) -> None:
    """Write the manual's deploy/, examples/ and experiments/ into FOLDER, which must not exist yet."""
    # Only the installer's record knows where the data files went. An editable install has its clone instead.
    shipped = (each for each in files("chaostoolkit-mltrain") or [] if each.match("deploy/rbac.yaml"))
    root = next((Path(each.locate()).parents[1] for each in shipped), Path(__file__).parents[2])
    try:
        folder.mkdir(parents=True)
        for name in ("deploy", "examples", "experiments"):
            shutil.copytree(root / name, folder / name, ignore=shutil.ignore_patterns("__pycache__", ".venv"))
    except OSError as error:
        raise Problem(f"Cannot create {folder}: {error.strerror or error}.") from None
    click.echo(f"Wrote {folder}. The manual's paths start there.")
