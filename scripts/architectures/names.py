"""From the names of tensors to patterns, whose holes stand for the numbers of layers."""

import re
from collections import Counter
from collections.abc import Iterable

from . import configs
from .formulas import setting
from .learning import HOLES
from .watching import Observation

Numbers = tuple[int, ...]
NUMBER = re.compile(r"(?<![0-9])(0|[1-9][0-9]*)(?![0-9])")


def fill(pattern: str, numbers: Numbers) -> str:
    return pattern.format(**dict(zip(HOLES, numbers, strict=False)))


def lists_in(pattern: str) -> list[str]:
    """What comes before each hole."""
    return [pattern[: hole.start()] for hole in re.finditer(r"\{", pattern)]


def may_change_counts(observation: Observation) -> bool:
    if observation.parent is None:
        return False
    values = [setting(one.settings, observation.edited_key) for one in (observation, observation.parent)]
    return any(configs.is_count(value) or isinstance(value, list) for value in values)


def find_patterns(observations: list[Observation]) -> dict[str, tuple[str, Numbers]]:
    """A number is a hole if a count in the config changes which there are, or if it counts three or more alike."""
    pieces = {name: NUMBER.split(name) for one in observations for name in one.shapes}
    found: dict[str, tuple[str, Numbers]] = {name: (own[0], ()) for name, own in pieces.items()}
    # The first two differ in their numbers of layers alone.
    pairs = [(observations[0], observations[1])]
    pairs += [(one.parent, one) for one in observations if one.parent and may_change_counts(one)]
    pairs = [(a, b) for a, b in pairs if a.shapes.keys() != b.shapes.keys()]
    for at in range(1, max(map(len, pieces.values()), default=0), 2):
        names = {name: int(own[at]) for name, own in pieces.items() if len(own) > at}

        def highest(observation: Observation, names: dict[str, int] = names) -> dict[str, int]:
            result: dict[str, int] = {}
            for name in observation.shapes.keys() & names.keys():
                result[found[name][0]] = max(result.get(found[name][0], 0), names[name])
            return result

        holes = set()
        for before, after in ((highest(a), highest(b)) for a, b in pairs):
            holes |= {start for start in before.keys() & after.keys() if before[start] != after[start]}
        rests: dict[str, dict[int, set[str]]] = {}
        for name, number in names.items():
            rests.setdefault(found[name][0], {}).setdefault(number, set()).add("#".join(pieces[name][at + 1 :: 2]))
        for start, by_number in rests.items():
            is_uniform = all(by_number.get(number) == by_number.get(0) for number in range(max(by_number) + 1))
            if start.endswith(".") and len(by_number) > 2 and is_uniform:
                holes.add(start)
            # As in `fc1` and `fc2`, of which a model may lack one.
            elif start[-1:] not in "._" and 0 not in by_number and len(by_number) < 4:
                holes.discard(start)
        for name, number in names.items():
            start, numbers = found[name]
            if start in holes:
                found[name] = f"{start}{{{HOLES[len(numbers)]}}}{pieces[name][at + 1]}", (*numbers, number)
            else:
                found[name] = f"{start}{number}{pieces[name][at + 1]}", numbers
    return found


def pattern_for(names: dict[Numbers, str]) -> str | None:
    """The pattern that gives each of these names, and has each hole once."""
    (numbers, name), *_ = names.items()
    pieces = NUMBER.split(name)
    pieces_of = {own: NUMBER.split(other) for own, other in names.items()}
    if any(len(other) != len(pieces) for other in pieces_of.values()):
        return None
    free = list(range(1, len(pieces), 2))
    for hole in range(len(numbers)):
        places = [at for at in free if all(other[at] == str(own[hole]) for own, other in pieces_of.items())]
        if not places:
            return None
        place = next((at for at in places if pieces[at - 1].endswith(".")), places[0])
        pieces[place] = f"{{{HOLES[hole]}}}"
        free.remove(place)
    pattern = "".join(pieces)
    return pattern if all(fill(pattern, own) == other for own, other in names.items()) else None


def prefix_changes(new_names: dict[str, str], start: str = "", inherited: str = "") -> dict[str, str]:
    """Few changes of the starts of names that do the same, where the longest start that fits counts."""
    rests = {name: name[len(start) :] for name in new_names}
    votes = Counter(
        new[: len(new) - len(rests[name])] for name, new in new_names.items() if ends_with_parts(new, rests[name])
    )
    best = max(votes, key=lambda one: (votes[one], one == inherited), default=inherited)
    chosen = best if start and 2 * votes[best] > len(new_names) else inherited
    changes = {start: chosen} if chosen != inherited else {}
    for part in unique(re.sub(r"(?<=\.).*", "", rest) for rest in rests.values() if rest):
        below = {name: new for name, new in new_names.items() if re.sub(r"(?<=\.).*", "", rests[name]) == part}
        if any(new != chosen + rests[name] for name, new in below.items()):
            changes |= prefix_changes(below, start + part, chosen + part)
    return changes


def ends_with_parts(name: str, rest: str) -> bool:
    return not rest or name == rest or name.endswith("." + rest)


def unique(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(texts))


def glob_for(expression: str) -> str:
    """For the few kinds of regular expression by which transformers ignores names."""
    words = {r"\.": ".", ".*": "*", ".+": "?*", ".": "?", r"\d+": "+([0-9])", r"\d": "[0-9]", "(?:": "@(", "(": "@("}
    words |= {"^": "", "$": ""}
    glob = re.sub("|".join(map(re.escape, words)), lambda word: words[word[0]], expression)
    return ("" if expression.startswith("^") else "*") + glob + ("" if expression.endswith("$") else "*")
