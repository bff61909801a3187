"""One job of a sweep. Hydra's launchers pickle these objects and call them wherever it runs."""

import contextlib
import copy
import dataclasses
import json
import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf, read_write

from rlrun.config.compose import compose_request
from rlrun.config.overrides import parse_overrides
from rlrun.config.request import read_request
from rlrun.config.run_config import RunConfig
from rlrun.core import endings
from rlrun.core.errors import RunError


def job_name(words: Sequence[str], swept: Sequence[str]) -> str:
    """What sets a job apart from the others."""
    parts = []
    for word in words:
        key, _, value = word.partition("=")
        if key in swept:
            with contextlib.suppress(ValueError):
                if len(value) > 12 and "." in value:  # a sampled number
                    value = f"{float(value):.4g}"
            parts.append(key.lstrip("+") + "=" + value.strip("'"))
    return " ".join(parts)


@dataclass(frozen=True)
class Composer:
    config_dir: Path | None
    search_path: tuple[str, ...]  # a typed hydra.searchpath

    def compose(self, words: Sequence[str]) -> RunConfig:
        request = read_request(parse_overrides([*self.search_path, *words]), self.config_dir)
        return compose_request(request, command_line=True)


class JobLoader(ConfigLoaderImpl):
    """Hands a job its overrides uncomposed, so that one bad trial is one failed job."""

    def __init__(self) -> None:
        super().__init__(create_config_search_path(None))
        self.sweep_pid = os.getpid()

    def load_sweep_config(self, master_config: DictConfig, sweep_overrides: list[str]) -> Any:
        if os.getpid() == self.sweep_pid:  # starting Ray takes SIGTERM from the sweep's handler
            signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGINT))
        config = copy.deepcopy(master_config)
        with read_write(config.hydra):
            config.hydra.overrides.task = list(sweep_overrides)
        return config


@dataclass(frozen=True)
class Board:
    """The files through which a sweep and its jobs, in whichever process, hear of each other."""

    folder: Path

    def ask_to_stop(self, number: int) -> None:
        if self.stop_signal() is None:
            self._write("stop", {"signal": number})

    def stop_signal(self) -> int | None:
        path = self.folder / "stop.json"
        return json.loads(path.read_text())["signal"] if path.exists() else None

    def record(self, number: int, words: Sequence[str], eval_return: float | None) -> None:
        self._write(f"job_{number}", {"overrides": list(words), "eval_return": eval_return})

    def records(self) -> list[dict[str, Any]]:
        return [json.loads(path.read_text()) for path in sorted(self.folder.glob("job_*.json"))]

    def _write(self, name: str, content: dict[str, Any]) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        draft = self.folder / f"{name}.{os.getpid()}"
        draft.write_text(json.dumps(content))
        draft.replace(self.folder / f"{name}.json")  # a reader never sees half of it


@dataclass(frozen=True)
class Job:
    composer: Composer
    swept: tuple[str, ...]  # the keys that differ between jobs
    parent_id: str
    board: Board
    parallel_jobs: int
    is_search: bool
    runs_under: Path | None  # a typed hydra.sweep.dir
    sweep_pid: int

    def __call__(self, _: DictConfig) -> float | None:
        """Trains, and returns the evaluation return for the sweeper to optimise."""
        hydra: Any = HydraConfig.get()
        words: Any = OmegaConf.to_container(hydra.overrides.task, resolve=False)
        number, name = hydra.job.num, job_name(words, self.swept)
        if stop := self.board.stop_signal():
            if self.is_search:  # a sweeper has no other way to be told
                raise endings.Stopped(stop)
            return None
        print(f"\nJob {number}: {name}".removesuffix(": "), flush=True)
        try:
            eval_return = self._train(words, name, number)
        except Exception as error:
            endings.print_error(error)
            self.board.record(number, words, None)
            # The user's own exception might not survive the pickling on its way back.
            raise RunError(f"job {number} failed") from None
        if self.board.stop_signal() is None:
            self.board.record(number, words, eval_return)
        return eval_return

    def _train(self, words: Sequence[str], name: str, number: int) -> float | None:
        run_dir = self.runs_under / str(number) if self.runs_under else None
        config = dataclasses.replace(self.composer.compose(words), run_dir=run_dir)
        is_here = os.getpid() == self.sweep_pid
        with contextlib.nullcontext() if is_here else self._in_another_process():
            from rlrun.runs.train import run

            result = run(
                config,
                name=name or None,
                parent_id=self.parent_id,
                parallel_jobs=self.parallel_jobs,
            )
        if result.signal:
            self.board.ask_to_stop(result.signal)
            if is_here:
                raise endings.Stopped(result.signal)
        return result.eval_return

    @contextlib.contextmanager
    def _in_another_process(self) -> Iterator[None]:
        from rlrun.workers.ray_settings import restore_home

        restore_home()
        # joblib leaves a start method that the job's own spawned workers would not know.
        multiprocessing.set_start_method("spawn", force=True)
        done = threading.Event()
        threading.Thread(target=self._pass_on_stop, args=(done,), daemon=True).start()
        # Before and after the run, a signal that killed this process would make joblib kill the
        # other jobs while they save.
        before = signal.getsignal(signal.SIGTERM)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda caught, _: self.board.ask_to_stop(caught))
        try:
            yield
        finally:
            done.set()
            signal.signal(signal.SIGTERM, before)

    def _pass_on_stop(self, done: threading.Event) -> None:
        """Signals this process once the sweep is stopping and a run is there to catch it."""
        from rlrun.training.interrupts import Interrupts

        while not done.wait(0.2):
            listener = getattr(signal.getsignal(signal.SIGTERM), "__self__", None)
            if isinstance(listener, Interrupts) and self.board.stop_signal():
                if not listener.received:  # Ctrl-C may have reached it, and a second is an abort
                    os.kill(os.getpid(), signal.SIGTERM)
                return
