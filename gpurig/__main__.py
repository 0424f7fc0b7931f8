import atexit
import gc
import os
import sys


def _open_closed_streams() -> None:
    """Opens /dev/null for each closed standard stream, so that writers need no check and no file takes its number."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, stream := open(os.devnull, mode, encoding="utf-8"))  # noqa: PTH123, SIM115
            os.set_inheritable(stream.fileno(), True)


def main() -> None:
    _open_closed_streams()
    # Start-up is most of the time that `gpurig plan` takes. So skip pydantic's search of every package for plugins,
    # and keep the garbage collector away from what the imports create, both now and at exit.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    gc.disable()
    from gpurig.cli.app import app

    gc.freeze()
    gc.enable()
    atexit.register(gc.freeze)
    app(prog_name="gpurig")


if __name__ == "__main__":
    main()
