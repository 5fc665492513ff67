"""Four trainings at once, each with a thread for every core, against the same four in turn.

python -m benchmarks.sharing
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from benchmarks.cases import CASES
from benchmarks.contest import contestant
from benchmarks.entry import timed
from benchmarks.peers import Settings
from benchmarks.tables import Row, machine, publish
from convolt.machine import available_cores

STEPS = {"minimal": 5000, "convnet": 500, "vgg": 60}


def compare(name: str) -> Row:
    with ExitStack() as stack, ThreadPoolExecutor(4) as pool:
        settings = Settings(available_cores())
        four = [stack.enter_context(contestant("convolt", CASES[name], settings)) for _ in range(4)]

        def seconds(mapper, steps):
            return timed(lambda: list(mapper(lambda one: one.call("training", steps), four)))

        seconds(map, 1)
        alone, together = seconds(map, STEPS[name]), seconds(pool.map, STEPS[name])
    return {"network": name, "in turn s": alone, "at once s": together, "ratio": together / alone}


if __name__ == "__main__":
    publish(machine(), map(compare, STEPS), None)
