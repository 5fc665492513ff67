"""The arguments and options that several commands share, and what they stand for."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeAlias

import typer

from convolt.cli.sharing import option, sharing

if TYPE_CHECKING:
    from convolt.model import Model
    from convolt.nn import Normalization

ModelName = Annotated[
    str, typer.Argument(metavar="MODEL", help="A model or ONNX file, or a name: resnet18.")
]
NetworkName = Annotated[
    str, typer.Argument(metavar="MODEL", help="A model or ONNX file, or an architecture: resnet9.")
]
Data = Annotated[
    str,
    typer.Argument(
        metavar="DATA",
        help="A folder, zip, table or file of arrays; or mnist, fashion-mnist or cifar10.",
    ),
]
Size = Annotated[
    str | None, typer.Option(metavar="N|HxW", help="The input's height and width, in pixels.")
]
Threads = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="How many cores to use. By default, all.")
]
Device = Annotated[str, typer.Option(metavar="NAME", help="Where to compute: cpu, gpu or xla.")]
Report = Annotated[
    Path | None, typer.Option(metavar="FILE.html", help="Also write a report, as one page.")
]
White = Annotated[
    int | None, typer.Option(metavar="N", help="The value of white in deep pictures, such as 4095.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]

Importing: TypeAlias = dict[str, str]
"""What was said about an ONNX file, as keywords for `open_model`."""
_IMPORTING = {
    "normalization": (
        "NAME|MEAN/STD",
        "How its pictures are prepared: imagenet, inception, clip, caffe, 0-1, 0-255, or 0.5/0.25.",
    ),
    "classes": ("FILE", "A text file with a label on each line, or imagenet."),
    "size": ("N|HxW", "The input's height and width, if the file leaves them open."),
}
with_importing = sharing(
    "importing", {name: option("An ONNX file", str, *texts) for name, texts in _IMPORTING.items()}
)


def parse_size(size: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*([1-9]\d*)\s*(?:[xX×]\s*([1-9]\d*)\s*)?", size)
    if not match:
        raise ValueError(f"--size must be N or HxW, such as 64 or 48x96, not {size!r}")
    return int(match[1]), int(match[2] or match[1])


def open_model(
    name: str, device: str = "cpu", threads: int | None = None, **importing: str | None
) -> Model:
    """The model in a file or, where there is no such file, the pretrained one of that name."""
    if Path(name).is_file():
        model = _loaded(name, device, threads, **importing)
        for x in model.architecture.inputs:
            x.require_normalization()
        return model
    from convolt.zoo import PRETRAINED, pretrained

    known = _known(name, "pretrained models", PRETRAINED)
    if importing:
        raise ValueError(f"--{min(importing)} is for ONNX files, and not for {known}")
    return pretrained(known, device=device, threads=threads)


def imported(start: Path | None, importing: Importing) -> Model | None:
    """The model to fine-tune, if it is an ONNX file. `--size` has a meaning without one too."""
    from convolt.model.onnx_file import is_onnx

    if start and start.is_file() and is_onnx(start):
        return open_model(str(start), "cpu", None, **importing)
    for name in importing.keys() - {"size"}:
        raise ValueError(f"--{name} is for --from FILE.onnx")
    return None


def _loaded(
    path: str,
    device: str,
    threads: int | None,
    size: str | None = None,
    normalization: str | None = None,
    classes: str | None = None,
) -> Model:
    from convolt.model import load
    from convolt.model.onnx_file import is_onnx

    if size and not is_onnx(Path(path)):
        raise ValueError(
            f"--size is for architectures and ONNX: {path} has an input size of its own"
        )
    return load(
        path,
        device=device,
        threads=threads,
        normalization=normalization and _parse_normalization(normalization),
        classes=classes and _read_classes(classes),
        input_shape=size and parse_size(size),
    )


def _parse_normalization(text: str) -> Normalization | str:
    from convolt.nn import Normalization

    if "/" not in text:
        return text
    try:
        mean, std = ([float(x) for x in part.split(",")] for part in text.split("/"))
    except ValueError:
        raise ValueError(
            f"--normalization must be like 0.5,0.5,0.5/0.2,0.2,0.2, not {text!r}"
        ) from None
    return Normalization(mean, std)


def _read_classes(name: str) -> list[str]:
    from importlib.resources import files

    path = files("convolt.zoo") / "imagenet_classes.txt" if name == "imagenet" else Path(name)
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise ValueError(f"--classes: {name} is not UTF-8 text: save it as that") from error
    return [x for line in lines if (x := line.strip())]


def open_network(name: str, size: str | None, threads: int | None = None) -> Model:
    """The model in a file or, where weights do not matter, an untrained one of an architecture."""
    from convolt.zoo import ARCHITECTURES, PRETRAINED, build, pretrained

    if Path(name).is_file():
        return _loaded(name, "cpu", threads, size)
    known = _known(name, "architectures", ARCHITECTURES | PRETRAINED)
    if known not in ARCHITECTURES:
        shape = (*parse_size(size), 3) if size else None
        return pretrained(known, input_shape=shape, threads=threads)
    *usual, channels = ARCHITECTURES[known].input_shape
    return build(known, (*(parse_size(size) if size else usual), channels), threads=threads)


def _known(name: str, kind: str, names: Collection[str]) -> str:
    from convolt.errors import suggestion

    if name.lower() not in names:
        raise FileNotFoundError(
            f"there is no model file {name}, and the {kind} are {', '.join(names)}"
            + suggestion(name, names)
        )
    return name.lower()


def require_outputs(*outputs: Path | None, inputs: Iterable[str | Path | None] = ()) -> None:
    """Refuse, before any work, a path that cannot be written or that would replace another's."""
    from convolt.storage import require_writable

    sources = [path for path in inputs if path and Path(path).exists()]
    targets = [path for path in outputs if path]
    for path in targets:
        if path.exists() and any(map(path.samefile, sources)):
            raise ValueError(f"{path} is an input of this command: choose another path to write to")
        if sum(path.resolve() == other.resolve() for other in targets) > 1:
            raise ValueError(f"{path} is given for two outputs, which need a file each")
        require_writable(path)
