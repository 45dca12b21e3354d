"""A fit as one NetCDF file: its DataTree, and a group `hmmc` with all else that is needed to reopen it.

That group has the table's columns, and `record`, which is JSON in UTF-8. Every array that is read back has
a checksum. The root's attributes repeat some of the record for people and other programs. Every later
version must go on reading format 1.
"""

import json
import platform
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, Final

import numpy as np
import xarray as xr

from hmmc.compiler.data.bind import bind
from hmmc.compiler.data.bound import Encoding
from hmmc.compiler.ir import Values
from hmmc.files import PathLike, check_writable, replacing
from hmmc.fit import Fit
from hmmc.fitting.draws import take
from hmmc.fitting.optimum import Optimum
from hmmc.fitting.posterior import Posterior, WeightedMode
from hmmc.grammar.diagnostics import HmmcError
from hmmc.model import Model
from hmmc.saving.datatree import build_tree, read_values
from hmmc.saving.frames import pack_frame, unpack_frame

FORMAT_VERSION: Final = 1

_LIBRARIES = ("hmmc", "numpy", "scipy", "pandas", "numba", "jax", "numpyro", "cmdstanpy", "xarray")
_STORAGE = {"zlib": True, "complevel": 1, "shuffle": True, "fletcher32": True}
_SIGNATURE = b"\x89HDF"


def save_fit(fit: Fit, path: PathLike) -> None:
    check_writable(path)
    table, columns = pack_frame(fit.data.table)
    record = {"model": fit.model.recipe, "encoding": asdict(fit.data.encoding), "table": table}
    text = json.dumps(record | _result_record(fit.result)).encode()
    tree = build_tree(fit.model.ir, fit.data, fit.result)
    variables = {name: ("row", array) for name, array in columns.items()}
    tree["hmmc"] = xr.Dataset(variables | {"record": ("byte", np.frombuffer(text, np.uint8))})
    tree.attrs = {
        "hmmc_format_version": FORMAT_VERSION,
        "model": fit.model.text.replace("\0", " "),
        "seed": fit.result.seed,
        "backend": fit.result.backend,
        "versions": json.dumps({"python": platform.python_version()} | {n: version(n) for n in _LIBRARIES}),
    }
    storage = {node.path: dict.fromkeys(node.data_vars, _STORAGE) for node in tree.children.values()}
    # HDF5 does not fail cleanly on a full disk, so the file is made in memory.
    content = tree.to_netcdf(engine="h5netcdf", encoding=storage)
    with replacing(path) as draft:
        draft.write_bytes(content)


def load_fit(path: PathLike) -> Fit:
    """Reopen what `Fit.save` wrote. Nothing in the file is run as code."""
    tree = _open(path)
    found = tree.attrs.get("hmmc_format_version")
    if not isinstance(found, int | np.integer):
        raise HmmcError(f"`{path}` is a NetCDF file, but not a fit that hmmc saved.")
    if found > FORMAT_VERSION:
        raise HmmcError(
            f"`{path}` was saved in format {found} by a newer hmmc; this one reads up to format "
            f"{FORMAT_VERSION}. Upgrade hmmc to open it."
        )
    try:
        return _rebuilt(tree)
    except (LookupError, TypeError, ValueError) as error:
        raise HmmcError(f"`{path}` is damaged or was edited, so it cannot be reopened: {error}") from None


def _open(path: PathLike) -> xr.DataTree:
    file = Path(path).expanduser()
    try:
        with file.open("rb") as stream:
            signature = stream.read(len(_SIGNATURE))
    except OSError as error:
        raise HmmcError(f"The fit `{path}` cannot be read: {error.strerror}.") from None
    if signature != _SIGNATURE:
        raise HmmcError(f"`{path}` is not a saved fit. Make one with `hmmc fit MODEL DATA -o FIT`.")
    try:
        with xr.open_datatree(file, engine="h5netcdf", phony_dims="access") as tree:
            return tree.load()
    except MemoryError:
        raise
    except Exception:  # HDF5's failures arrive as almost any type
        raise HmmcError(
            f"`{path}` is damaged or incomplete. Copy it again, or fit the model again."
        ) from None


def _result_record(result: Posterior | Optimum) -> dict[str, Any]:
    if isinstance(result, Optimum):
        return {"optimum": result.to_json()}
    plain = {name: getattr(result, name) for name in ("warnings", "seed", "backend")}
    return {
        "posterior": plain | {"converged": bool(result.converged), "modes": list(map(asdict, result.modes))}
    }


def _rebuilt(tree: xr.DataTree) -> Fit:
    arrays = {str(name): variable.to_numpy() for name, variable in tree["hmmc"].data_vars.items()}
    record = json.loads(arrays["record"].tobytes())
    model = Model.from_recipe(record["model"])
    learnt: dict[str, Any] = {
        kind: {name: tuple(value) if isinstance(value, list) else value for name, value in each.items()}
        for kind, each in record["encoding"].items()
    }
    encoding = Encoding(**learnt)
    data = bind(model.ir, unpack_frame(record["table"], arrays), encoding)

    def values(group: str) -> Values:
        return read_values(model.ir, encoding, tree.children[group].to_dataset())

    mode = take(values("mode"), (0, 0, ...))
    if "optimum" in record:
        nearby = take(values("nearby"), 0) if "nearby" in tree.children else {}
        return Fit(model, data, replace(Optimum.from_json(record["optimum"], mode), nearby=nearby))
    fields = record["posterior"]
    posterior = Posterior(
        values=values("posterior"),
        stats={str(name): stat.to_numpy() for name, stat in tree["sample_stats"].data_vars.items()},
        mode=mode,
        modes=tuple(WeightedMode(**each) for each in fields["modes"]),
        warnings=tuple(fields["warnings"]),
        seed=fields["seed"],
        backend=fields["backend"],
        converged=fields["converged"],
    )
    return Fit(model, data, posterior)
