"""``loopfuse model``: get the embedding model ahead of time, or bring your own."""

from pathlib import Path
from typing import Annotated

import typer

from loopfuse.errors import ModelError

app = typer.Typer(help="Download, list and export embedding models.", no_args_is_help=True)


@app.command()
def pull(
    model: Annotated[
        str | None, typer.Argument(help="A name from `model list`, or an exported folder.")
    ] = None,
    to: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Also copy it here, for use as `model` when offline."),
    ] = None,
) -> None:
    """Download and build a model now, and print its folder."""
    from loopfuse.embedding import cache

    try:
        folder = cache.pull(model)
        if to:
            cache.copy_built(folder, to)
    except OSError as error:
        raise ModelError(f"cannot pull the model: {error}") from error
    print(to or folder)


@app.command()
def export(
    name: Annotated[
        str, typer.Argument(help="A sentence-transformers model: OWNER/NAME or a folder.")
    ],
    to: Annotated[
        Path, typer.Option(metavar="FOLDER", help="The entry becomes a folder inside this one.")
    ] = Path("models"),
) -> None:
    """Turn a sentence-transformers model into a folder that works as `model`."""
    source = Path(name).resolve()
    if source.is_dir() and (to / source.name).resolve() == source:
        raise ModelError(f"{name}: the entry would be written over the model; give another --to")
    try:
        from loopfuse.embedding.export import export
    except ModuleNotFoundError as error:
        raise ModelError(
            f"exporting needs {error.name}: install loopfuse with its `export` extra"
        ) from error
    try:
        print(export(name, to))
    except OSError as error:
        raise ModelError(f"cannot write the entry: {error}") from error


@app.command("list")
def list_models() -> None:
    """Show the models that ship with loopfuse, and which of them are ready."""
    from loopfuse.embedding import manifest as files
    from loopfuse.embedding.cache import built_folder

    for name in files.shipped_models():
        entry = files.find_folder(name)
        manifest, folder = files.read_manifest(entry), built_folder(entry)
        print(name + (" (default)" if name == files.DEFAULT_MODEL else ""))
        print(f"  {manifest.source}, {manifest.licence}, {manifest.dimension} dimensions")
        print(f"  ready in {folder}" if files.is_intact(folder) else "  not pulled")
