"""Generates the driver: the loop over steps, and the threads' loop over jobs.

The leader deals each thread a run of a launch's jobs, so that a thread gets the same samples, still
in its cache, in each launch. One that has finished steals jobs from the ends of the others' runs.
With nothing to do it spins briefly, then sleeps on a lock. A thread that the system has not yet
woken holds nobody up, since its jobs are stolen.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from convolt.backends.cpu.codegen.emitter import Emitter, module_texts
from convolt.backends.cpu.codegen.registers import Index, Pointer, Register
from convolt.backends.cpu.ir.elements import INT32, INT64
from convolt.backends.cpu.ir.sizes import ceil_div, shards_used
from convolt.backends.cpu.plan import ArgumentField, Base, CallField, LaunchField
from convolt.backends.cpu.runtime.records import LINE, MemberField, RunField, TeamField
from convolt.backends.cpu.target import Target

_SPINS = 8000
"""About 0.15 ms: longer than Python takes between two calls, far shorter than a time slice."""
_TASKS_PER_THREAD = 4
_LOW_HALF = 2**32 - 1


class _Record:
    def __init__(self, address: Register | Pointer) -> None:
        if isinstance(address, Register):
            address = Pointer(address.convert("inttoptr", "ptr"), INT64)
        self.start = address

    def __getitem__(self, field: Index) -> Register:
        return (self.start + field).load()

    def __setitem__(self, field: Index, value: Index) -> None:
        (self.start + field).store(value)

    def row(self, index: Index, size: int) -> _Record:
        return _Record(self.start + index * size)

    def peek(self, field: int) -> Register:
        address = (self.start + field).address
        return address.emitter.define(f"load atomic i64, {address} seq_cst, align 8", "i64")

    def publish(self, field: int, value: Register) -> None:
        """Whoever sees this value sees all that was written before it."""
        address = (self.start + field).address
        address.emitter.write(f"store atomic {value}, {address} release, align 8")

    def change(self, operation: str, field: int, value: Index) -> Register:
        """An atomic exchange, or subtraction. Gives the old value."""
        address = (self.start + field).address
        e = address.emitter
        return e.define(f"atomicrmw {operation} {address}, {e.index(value)} seq_cst", "i64")

    def replace_if(self, field: int, old: Register, new: Register) -> Register:
        address = (self.start + field).address
        pair = address.emitter.define(
            f"cmpxchg {address}, {old}, {new} seq_cst seq_cst", "{i64, i1}"
        )
        return address.emitter.define(f"extractvalue {pair}, 1", "i1")


def _any_left(jobs: Register) -> Register:
    return (jobs & _LOW_HALF) < (jobs >> 32)


def driver_text(target: Target) -> str:
    leader, worker = _Thread(target), _Thread(target)
    leader.lead()
    worker.serve()
    (text,) = module_texts([("lead", leader), ("serve", worker)])
    return text


class _Thread(Emitter):
    """The parameters are the team, and the run (`lead`) or the thread's number (`serve`)."""

    def __init__(self, target: Target) -> None:
        super().__init__(target, ["i64", "i64"])
        self.team = _Record(self.parameters[0])

    def lead(self) -> None:
        run = _Record(self.parameters[1])
        bases, advances = _Record(run[RunField.BASES]), _Record(run[RunField.ADVANCES])
        with (
            self._denormals_flushed(),
            self.loop(run[RunField.ROWS], 0, run[RunField.BATCH]) as done,
        ):
            run[RunField.COUNT] = count = (run[RunField.ROWS] - done).at_most(run[RunField.BATCH])
            batch_size = Pointer(bases[Base.BATCH_SIZE].convert("inttoptr", "ptr"))
            batch_size.store(count.convert("sitofp", "float"))
            with self.loop(run[RunField.END_LAUNCH], run[RunField.FIRST_LAUNCH]) as launch:
                clock = self.team[TeamField.THREADS] * run[RunField.CLOCKS_PER_THREAD] + launch
                with self._timed(run, clock):
                    self._launch(run, _Record(run[RunField.LAUNCHES]).row(launch, len(LaunchField)))
            with self.loop(run[RunField.MOVING_BASES]) as base:
                bases[base] += advances[base]

    def serve(self) -> None:
        thread = self.parameters[1]
        with self._denormals_flushed():
            top = self.place(self.label())
            self._wait(thread, lambda: _any_left(self._member(thread).peek(MemberField.JOBS)))
            self._work(thread)
            self.jump(top)

    def _launch(self, run: _Record, launch: _Record) -> None:
        team, threads = self.team, self.team[TeamField.THREADS]
        tasks = launch[LaunchField.TASKS].at_most(threads * _TASKS_PER_THREAD)
        jobs = self.index(shards_used(run[RunField.COUNT], self._shards(run, launch)) * tasks)
        alone = jobs.equals(1) | threads.equals(1)
        with self.when(alone), self.loop(jobs) as job:
            self._job(run, launch, 0, self.index(job), tasks)
        with self.when(~alone):
            team[TeamField.UNFINISHED] = jobs
            used = threads.at_most(jobs)
            with self.loop(used) as thread:
                member = self._member(thread)
                member[MemberField.RUN] = self.parameters[1]
                member[MemberField.LAUNCH] = launch.start.address.convert("ptrtoint", "i64")
                member[MemberField.TASKS] = tasks
                start, end = jobs * thread // used, jobs * (thread + 1) // used
                member.publish(MemberField.JOBS, start | end << 32)
            self.write("fence seq_cst")
            with self.loop(used, start=1) as thread:
                self._wake(thread)
            self._work(0)
            self._wait(0, lambda: team.peek(TeamField.UNFINISHED).equals(0))

    def _shards(self, run: _Record, launch: _Record) -> Register:
        threads = self.team[TeamField.THREADS]
        rounds = ceil_div(run[RunField.COUNT], launch[LaunchField.FILL] * threads)
        return self.index(rounds * threads).at_most(launch[LaunchField.SHARDS])

    def _work(self, thread: Index) -> None:
        """Claim jobs until none is left. A launch cannot end while a job of it is claimed."""
        team, threads = self.team, self.team[TeamField.THREADS]
        finished = self.local(self.index(0))
        with self.loop(threads) as distance:
            own, other = self.index(distance).equals(0), self.index(distance + thread)
            member = self._member((other < threads).choose(other, other - threads))
            top = self.place(self.label())
            jobs = member.peek(MemberField.JOBS)
            with self.when(_any_left(jobs)):
                fewer = jobs + own.choose(1, -(1 << 32))
                with self.when(member.replace_if(MemberField.JOBS, jobs, fewer)):
                    run = _Record(member[MemberField.RUN])
                    launch = _Record(member[MemberField.LAUNCH])
                    job = own.choose(jobs & _LOW_HALF, (jobs >> 32) - 1)
                    self._job(run, launch, thread, job, member[MemberField.TASKS])
                    finished.set(finished.get() + 1)
                self.jump(top)
        count = finished.get()
        with (
            self.when(count > 0),
            self.when(team.change("sub", TeamField.UNFINISHED, count).equals(count)),
        ):
            self._wake(0)

    def _job(
        self, run: _Record, launch: _Record, thread: Index, job: Register, tasks: Register
    ) -> None:
        shard = job // tasks
        task = job - shard * tasks
        per_shard = ceil_div(run[RunField.COUNT], self._shards(run, launch))
        start = shard * per_shard
        stop = (start + per_shard).at_most(run[RunField.COUNT])
        bases = _Record(run[RunField.BASES])
        private = bases[Base.PRIVATE] + run[RunField.PRIVATE_BYTES] * thread
        addresses = _Record(private + run[RunField.ADDRESS_LIST])
        with (
            self.loop(stop, start, launch[LaunchField.CHUNK]) as sample,
            self.loop(launch[LaunchField.END_CALL], launch[LaunchField.FIRST_CALL]) as number,
        ):
            call = _Record(run[RunField.CALLS]).row(number, len(CallField))
            lines, part = call[CallField.LINES], call[CallField.PART]
            with (
                self.when(lines.equals(0) | (part - part // tasks * tasks).equals(task)),
                self._timed(run, run[RunField.CLOCKS_PER_THREAD] * thread + number),
            ):
                first = call[CallField.FIRST_ARGUMENT]
                with self.loop(call[CallField.END_ARGUMENT], first) as index:
                    argument = _Record(run[RunField.ARGUMENTS]).row(index, len(ArgumentField))
                    base = argument[ArgumentField.BASE]
                    addresses[index - first] = (
                        base.equals(Base.PRIVATE).choose(private, bases[base])
                        + argument[ArgumentField.OFFSET]
                        + argument[ArgumentField.PER_SAMPLE] * sample
                        + argument[ArgumentField.PER_SHARD] * shard
                    )
                samples = (stop - sample).at_most(launch[LaunchField.CHUNK])
                count = lines.equals(0).choose(samples, lines)
                fresh = start.equals(sample).convert("zext", "i64") + call[CallField.START]
                operands = addresses.start.address, count, task, tasks, fresh
                self._call(call[CallField.FUNCTION], *operands)

    def _call(self, address: Register, *operands: Register) -> None:
        self.call(address.convert("inttoptr", "ptr"), operands)

    def _member(self, thread: Index) -> _Record:
        return _Record(self.team.start + TeamField.MEMBERS).row(thread, LINE)

    def _wait(self, thread: Index, is_over: Callable[[], Register]) -> None:
        member, top, end = self._member(thread), self.place(self.label()), self.label()
        with self.loop(_SPINS):
            self.jump(end, is_over())
            self._pause()
        # A thread that clears another's flag also releases its lock, so that one must take it.
        member.change("xchg", MemberField.ASLEEP, 1)
        with self.when(is_over()):
            self.jump(end, member.change("xchg", MemberField.ASLEEP, 0) > 0)
        self._call(self.team[TeamField.ACQUIRE], member[MemberField.LOCK], self.constant(1, "i32"))
        self.jump(top)
        self.place(end)

    def _wake(self, thread: Index) -> None:
        member = self._member(thread)
        with (
            self.when(member.peek(MemberField.ASLEEP) > 0),
            self.when(member.change("xchg", MemberField.ASLEEP, 0) > 0),
        ):
            self._call(self.team[TeamField.RELEASE], member[MemberField.LOCK])

    def _pause(self) -> None:
        if self.target.is_x86:
            self.call("llvm.x86.sse2.pause", [])
        elif self.target.is_arm:  # Its `yield` takes no time; a barrier does.
            self.call("llvm.aarch64.isb", [self.constant(15, "i32")])

    @contextmanager
    def _timed(self, run: _Record, clock: Index) -> Iterator[None]:
        def add(sign: int) -> None:
            with self.when(~run[RunField.CLOCKS].equals(0)):
                ticks = self.call("llvm.readcyclecounter", [], "i64")
                _Record(run[RunField.CLOCKS])[clock] += ticks * sign

        add(-1)
        yield
        add(1)

    @contextmanager
    def _denormals_flushed(self) -> Iterator[None]:
        """Denormal numbers are many times slower than others. The caller's flags come back."""
        if self.target.is_x86:
            flags = self.reserve(INT32, 0)
            self.call("llvm.x86.sse.stmxcsr", [flags.address])
            saved = flags.load()

            def set_flags(value: Register) -> None:
                flags.store(value)
                self.call("llvm.x86.sse.ldmxcsr", [flags.address])

            set_flags(saved.like(0x9FC0))  # Round to nearest, trap nothing, flush denormals.
            yield
            set_flags(saved)
        elif self.target.is_arm:
            saved = self.call("llvm.aarch64.get.fpcr", [], "i64")
            self.call("llvm.aarch64.set.fpcr", [saved.like(1 << 24)])
            yield
            self.call("llvm.aarch64.set.fpcr", [saved])
        else:
            yield
