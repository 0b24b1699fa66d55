"""Does SIGTERM get from a shell to the trainer that its script runs, and does the shell wait for the save?"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from chaosmltrain.k8s.audit.programs import execs, program_of, run_by, shown
from chaosmltrain.k8s.audit.scripts import Command, commands_of

FORWARD = "{ COMMAND & pid=$!; trap 'kill -TERM $pid; wait $pid; exit $?' TERM; wait $pid; }"
TEE = "> >(tee FILE) 2>&1"

_TERM = ("TERM", "SIGTERM", "15")
_KILLERS = {"kill", "pkill", "killall"}
_SIGKILL = re.compile(r" (-|-s |--signal[ =])(9|(SIG)?KILL)\b", re.IGNORECASE)
_PID = re.compile(r"(\w+)=\$!")


class Obstacle(NamedTuple):
    # "likely" depends on the image, whose shell is usually one that is in the way.
    certainty: Literal["certain", "likely", "unknown"]
    clause: str


@dataclass(frozen=True)
class Script:
    shell: str
    text: str
    commands: Sequence[Command]
    # The shell was started with -e.
    exits_on_error: bool = False
    # An init process signals the shell's children too.
    group_signalled: bool = False

    def following(self, command: Command) -> list[Command]:
        later = self.commands[self.commands.index(command) + 1 :]
        return [each for each in later if not each.excludes(command)]

    def running(self, program: str) -> list[Command]:
        return [command for command in self.commands if program_of(command) == program]


def obstacle(script: Script, trainer: Command) -> Obstacle | None:
    name = shown(run_by(trainer)[0])
    if execs(trainer) and not (trainer.piped or trainer.background or _in_subshell(trainer)):
        return None
    handler = _handler(script, trainer)
    if handler is not None and trainer.background:
        return _forwarding(script, trainer, handler)
    if handler is not None and script.group_signalled and not trainer.piped:
        return None
    if handler is not None:
        return Obstacle("certain", f"puts off its trap until {name}, which is in the foreground, has ended")
    if trainer.piped:
        return Obstacle("certain", f"runs {name} in a pipeline")
    if trainer.background:
        return Obstacle("certain", f"runs {name} in the background with no trap for SIGTERM set by then")
    if script.following(trainer) or script.running("trap") or _loops(trainer) or "time" in trainer.words[:1]:
        return Obstacle("certain", f"has more to do after {name}")
    return _last_command(script, trainer, name)


def _in_subshell(command: Command) -> bool:
    return any(block.kind == "subshell" for block in command.blocks)


def _functions(command: Command) -> set[str]:
    return {block.name for block in command.blocks if block.name}


def _loops(command: Command) -> bool:
    return any(block.kind in ("loop", "function") for block in command.blocks)


def _last_command(script: Script, trainer: Command, name: str) -> Obstacle | None:
    """Some shells replace themselves with their last command, unasked."""
    stays = f"runs {name} without `exec`"
    if script.shell == "sh":
        return Obstacle("likely", f"{stays} (dash, the sh of Debian and Ubuntu, never execs unasked)")
    if script.shell in ("zsh", "ksh"):
        return Obstacle("unknown", f"{stays}, which it may or may not exec unasked")
    last_line = script.text.removesuffix("\n").rpartition("\n")[2].strip()
    if script.shell == "dash" or not last_line or last_line.startswith("#"):
        return Obstacle("certain", stays)
    if script.shell == "ash" and trainer.blocks and not script.text.endswith("\n"):
        return Obstacle("unknown", f"{stays}, which inside a block it may or may not exec unasked")
    if script.shell == "ash":
        return Obstacle("certain", stays) if script.text.endswith("\n") else None
    joints = []
    for command in reversed(script.commands):
        if command.before in ("", "\n"):
            break
        joints.append(command.before)
    if trainer.redirected or trainer.blocks or "&" in joints or (";" in joints and joints[0] != ";"):
        return Obstacle("certain", stays)
    if set(joints) - {"&&", "||"}:
        return Obstacle("unknown", f"{stays}, which after a `;` only bash 5.1 and later may exec unasked")
    return None


def _waits(script: Script, trainer: Command) -> list[Command]:
    later = [each for each in script.following(trainer) if _functions(each) <= _functions(trainer)]
    return [each for each in later if program_of(each) == "wait" or (_loops(each) and "-0" in each.words)]


def _traps_in_force(script: Script, trainer: Command) -> list[Command]:
    """Those that have run by the time the shell waits for the trainer."""
    blocking = next(iter(_waits(script, trainer)), None) if trainer.background else trainer
    later = script.following(blocking) if blocking else []
    # Where a function is written says nothing of when it runs.
    too_late = [each for each in later if _functions(each) == _functions(trainer)]
    return [trap for trap in script.running("trap") if not trap.excludes(trainer) and trap not in too_late]


def _handler(script: Script, trainer: Command) -> list[Command] | None:
    """The commands that the trap for SIGTERM runs, through the script's functions too."""
    actions = []
    for trap in _traps_in_force(script, trainer):
        words = run_by(trap)
        # A reset inside a function is usually the handler's own.
        if any(word.upper() in _TERM for word in words[2:]) and not (words[1] == "-" and _functions(trap)):
            actions.append(words[1])
    if not actions or actions[-1] == "-":
        return None
    commands = commands_of(actions[-1])
    programs = set(map(program_of, commands))
    return commands + [each for each in script.commands if _functions(each) & programs]


def _misfire(script: Script, trainer: Command, trapped: list[Command], name: str) -> Obstacle | None:
    """A trap whose `kill` does not warn the trainer."""
    kills = [" ".join(run_by(each)) for each in trapped if program_of(each) in _KILLERS]
    if script.group_signalled or not (kills := [kill for kill in kills if " -0 " not in kill]):
        return None
    is_abrupt = not any(program_of(each) == "sleep" for each in trapped)
    if is_abrupt and all(_SIGKILL.search(kill) for kill in kills):
        return Obstacle("certain", f"has a trap that sends {name} SIGKILL")
    later = script.following(trainer)
    if not (pid := _PID.fullmatch(later[0].words[-1]) if later else None):
        return None
    targets = [re.findall(r"\$\{?(\w+|.)", kill) for kill in kills]
    for trap in re.finditer(rf'\btrap +"[^"]*(?<!\\)\$\{{?{pid[1]}\b', script.text):
        if all(pid[1] in target for target in targets) and pid[0] not in script.text[: trap.start()]:
            return Obstacle("certain", f"fills in its double-quoted trap before {name} has a process id")
    others = {found[1] for each in script.commands if (found := _PID.fullmatch(each.words[-1]))} - {pid[1]}
    if all(target and set(target) <= others for target in targets):
        return Obstacle("unknown", f"has a trap that signals another process than {name}")
    return None


def _forwarding(script: Script, trainer: Command, trapped: list[Command]) -> Obstacle | None:
    name, handler = shown(run_by(trainer)[0]), [program_of(each) for each in trapped]
    if misfire := _misfire(script, trainer, trapped, name):
        return misfire
    if not (script.group_signalled or _KILLERS & set(handler)):
        return Obstacle("unknown", f"has a trap that sends no signal, but may tell {name} in another way")
    waits = _waits(script, trainer)
    if not waits or trainer.piped:
        return Obstacle("unknown", f"has a trap that may or may not reach {name} and wait for it")
    alone = trainer.before not in ("&&", "||") and not any(
        each is not trainer and each.blocks[:1] == trainer.blocks[:1] and each.background
        for each in (script.commands if trainer.blocks else ())
    )
    if not (alone or execs(trainer) or script.group_signalled):
        return Obstacle("unknown", f"passes SIGTERM to a subshell, which may keep it from {name}")
    if "wait" in handler:
        return None
    if "sleep" in handler:
        return Obstacle("unknown", f"has a trap that sleeps, for what may be less than {name} needs")
    # A signal ends `wait` at once, with an error.
    strict = script.exits_on_error
    for command in script.running("set"):
        flags = [word for word in command.words if re.fullmatch(r"[-+]\w*e\w*", word)]
        strict = flags[-1][0] == "-" if flags and command.line <= waits[0].line else strict
    survives = "exit" not in handler and (not strict or waits[0].after == "||" or waits[0].blocks)
    if survives and (len(waits) > 1 or _loops(waits[0])):
        return None
    return Obstacle("certain", f"passes SIGTERM on, but then ends without waiting for {name}")


def remedy(script: Script, trainers: Sequence[Command]) -> str:
    return " ".join(dict.fromkeys(_remedy(script, trainer) for trainer in trainers))


def _remedy(script: Script, trainer: Command) -> str:
    name, place = shown(run_by(trainer)[0]), f"on line {trainer.line} of the script"
    after = [each for each in script.following(trainer) if each.before not in ("|", "|&")]
    is_last = not (after or trainer.background or _loops(trainer) or script.running("trap"))
    first = f"Take {name} out of its parentheses. " if _in_subshell(trainer) else ""
    if trainer.piped:
        first += f"Run the script with bash, and replace the pipe with `{TEE}`. "
    if "time" in trainer.words[:1]:
        first += "Drop `time`. "
    if is_last:
        return f"{first}Put `exec` before {name} {place}."
    has_old = trainer.background or _handler(script, trainer)
    old = ", and drop the old `&`, `wait` and trap for SIGTERM" if has_old else ""
    return f"{first}Write the command of {name} {place} as `{FORWARD}`{old}."
