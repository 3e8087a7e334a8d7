"""Seeded faults of every kind, one after another, for ROTA_SOAK_SECONDS."""

import collections
import contextlib
import os
import random
import signal
import time
from pathlib import Path

import pytest

from networks import host_of
from traffic import PROGRAMS
from trials import EVERYONE, open_trial, others

SECONDS = float(os.environ.get("ROTA_SOAK_SECONDS", "1200"))
SEED = int(os.environ.get("ROTA_SOAK_SEED", "1"))
STEADY = 0  # never restarted, so that a leak has the whole run to show


def usage(server):
    """Kilobytes of private memory, and descriptors."""
    process = Path(f"/proc/{server.process.pid}")
    memory = (process / "status").read_text().split("RssAnon:")[1].split()[0]
    return int(memory), len(os.listdir(process / "fd"))


@contextlib.contextmanager
def worker_killed(trial, number, name):
    server = trial.servers[number]
    trial.until(lambda: server.program(name)["pid"])
    trial.traffic.may_crash = True
    os.kill(pid := server.program(name)["pid"], signal.SIGKILL)
    yield
    trial.until(lambda: server.program(name)["pid"] not in (pid, None))


def change_placement(trial, chance):
    renderers = [chance.choice(EVERYONE) for _ in range(4)]
    if chance.random() < 0.3:
        trial.place_tally("pin", str(renderers[0]), renderers[:1] * 4)
    else:
        trial.place_tally("split", ",".join(map(str, renderers)), renderers)
    trial.pin_journal(chance.choice(EVERYONE))


def choose_fault(trial, chance):
    victim, mortal = chance.choice(EVERYONE), chance.choice(others(STEADY))
    faults = {
        "kill": (trial.killed, mortal),
        "terminate": (trial.terminated, mortal),
        "freeze": (trial.frozen, victim),
        "isolate": (trial.isolated, victim),
        "cut from peers": (trial.without_peers, victim),
        "cut from etcd": (trial.without_etcd, victim),
        "break a link": (trial.cut, victim, host_of(chance.choice(others(victim)))),
        "slow": (trial.slowed, victim),
        "kill etcd": (trial.etcd_killed,),
        "kill a worker": (
            lambda *which: worker_killed(trial, *which),
            victim,
            chance.choice(PROGRAMS),
        ),
    }
    kind = chance.choice(list(faults))
    return kind, *faults[kind]


@pytest.mark.long
def test_no_request_is_lost_or_repeated_and_nothing_grows(tmp_path_factory):
    chance, struck, usages = random.Random(SEED), collections.Counter(), []
    with open_trial(tmp_path_factory) as trial:
        end = time.monotonic() + SECONDS
        while time.monotonic() < end:
            if chance.random() < 0.5:
                change_placement(trial, chance)
            kind, fault, *arguments = choose_fault(trial, chance)
            # From too short to be noticed to well past the lease, so it ends at any stage.
            seconds = chance.choice([0.3, 1.5, 4]) * chance.random()
            print(f"{kind} {arguments} for {seconds:.2f} s")
            with fault(*arguments):
                time.sleep(seconds)
            trial.await_recovery()
            trial.traffic.may_crash = False
            struck[kind] += 1
            usages.append([usage(trial.servers[each]) for each in EVERYONE])
        print(dict(struck), {name: len(each) for name, each in trial.traffic.answers.items()})

    # The least of each period, since a connection that is just closing is no leak.
    quarter = max(len(usages) // 4, 1)
    for number in EVERYONE:
        (memory, files), (later_memory, later_files) = (
            map(min, zip(*(each[number] for each in period), strict=True))
            for period in (usages[quarter : 2 * quarter + 1], usages[-quarter - 1 :])
        )
        print(f"machine {number}: {memory} to {later_memory} kB, {files} to {later_files} files")
        assert later_files <= files + 4
        assert later_memory <= 1.25 * memory + 2048
