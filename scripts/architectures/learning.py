"""Finds formulas that agree with all that was observed. Where none does, the table says that it does not know."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

from . import configs
from .formulas import (
    UNKNOWN,
    Formula,
    distinct,
    evaluate,
    generalisations,
    keys_in,
    negation,
    operands,
    setting,
    words_in,
)
from .watching import Observation

HOLES = "ijklmnop"
MOST_ATOMS_TO_PAIR = 80
MOST_BRANCHES = 4
LEAST_SUSPECT = 5  # A smaller factor is most likely one of the code itself.
LONGEST_BRANCH = 160  # In letters. Longer comparisons round numbers of channels, and would take minutes to try.

Point = tuple[int, tuple[int, ...]]  # An observation by its position, and the numbers in a name's holes.


def conjunction(parts: list[Formula]) -> Formula:
    return True if not parts else parts[0] if len(parts) == 1 else ["and", *parts]


def is_text_list(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


class Learner:
    def __init__(self, observations: list[Observation], memory: dict[str, list[Formula]]) -> None:
        """`memory` has what was found for other classes of the model type, which is tried first."""
        self.observations, self.memory = observations, memory
        positions = {id(observation): index for index, observation in enumerate(observations)}
        self.parents = [positions.get(id(observation.parent)) for observation in observations]
        self.branches: dict[str, dict[str, Formula]] = {}
        for text, formula in {repr(f): f for one in observations for f, _, _ in one.trace.branches}.items():
            for key in keys_in(formula) if len(text) <= LONGEST_BRANCH else ():
                self.branches.setdefault(key, {})[text] = formula
        self.loop_counts = distinct([count for one in observations for count in one.trace.counts])
        paths = {
            path: setting(one.settings, path)
            for one in observations[::-1]
            if one.parent is None or one.parent.kinds() != one.kinds()
            for path in configs.paths_in(one.settings)
        }
        self.plain_counts: list[Formula] = [path for path, value in paths.items() if configs.is_count(value)]
        self.plain_counts += [["len", path] for path, value in paths.items() if isinstance(value, list | dict)]
        self.lists = [path for path, value in paths.items() if isinstance(value, list)]
        self.sizes: dict[str, Formula] = {}
        self.fixed: dict[frozenset[int], set[int]] = {}

    def value(self, formula: Formula, point: Point) -> Any:
        return evaluate(formula, self.observations[point[0]].settings, dict(zip(HOLES, point[1], strict=False)))

    def causes(self, targets: dict[Point, Any]) -> list[str]:
        """The keys whose edit, by itself, changed a target."""
        keys = set()
        for (index, numbers), target in targets.items():
            parent = self.parents[index]
            if parent is not None and targets.get((parent, numbers), target) != target:
                keys.add(self.observations[index].edited_key)
        return sorted(keys)

    def fitting(self, candidates: list[Formula], targets: dict[Point, int]) -> Formula:
        """The first that is never wrong and mostly known, or None."""
        for formula in candidates:
            unknown = 0
            for point, target in targets.items():
                value = self.value(formula, point)
                if value is UNKNOWN or value is None:
                    unknown += 1
                    if unknown > len(targets) // 2:
                        break
                elif value != target:
                    break
            else:
                return formula
        return None

    def count(self, targets: dict[Point, int]) -> Formula:
        """The length of a list of modules."""
        holes = holes_of(targets)
        plain = [*self.loop_counts, *self.plain_counts]
        general = [one for formula in self.loop_counts for one in generalisations(formula, holes)]
        general += [["at", path, f"{{{hole}}}"] for path in self.lists for hole in holes]
        if len(set(targets.values())) == 1:
            return self.fitting(self.loop_counts, targets) or self.trusted(next(iter(targets.values())), targets)
        candidates = [*plain, *distinct(general), *(f"{{{hole}}}" for hole in holes)]
        near = [[sign, one, step] for sign, step in (("-", 1), ("+", 1), ("*", 2), ("//", 2)) for one in candidates]
        if (found := self.fitting([*candidates, *near], targets)) is not None:
            return found
        # A key that is None may leave the count to another.
        for key in self.causes(targets):
            unset = {point: self.value(key, point) is None for point in targets}
            sides = [{point: targets[point] for point in targets if unset[point] == side} for side in (True, False)]
            if all(sides) and (found := self.fitting(candidates, sides[1])) is not None:
                return ["if", ["is", key, None], None, found]
        return None

    def trusted(self, formula: Formula, points: dict[Point, Any], least: int = 2) -> Formula:
        """None if a number in it may have come from a key that never had another value at these points."""
        if isinstance(formula, list):
            is_sound = all(self.trusted(part, points, LEAST_SUSPECT) == part for part in operands(formula))
            return formula if is_sound else None
        if type(formula) is not int or formula < least:
            return formula
        indices = frozenset(index for index, _ in points)
        if indices not in self.fixed:
            values = [{repr(self.value(key, (index, ()))) for index in indices} for key in self.plain_counts]
            self.fixed[indices] = {int(text) for (text, *others) in values if not others and text.isdigit()} - {0, 1}
        is_suspect = any(
            formula % value == 0 if value >= LEAST_SUSPECT else formula == value for value in self.fixed[indices]
        )
        return None if is_suspect else formula

    def size(self, traced: dict[Point, Formula]) -> Formula:
        """One formula for those that a length had at each point."""
        first = next(iter(traced.values()))
        if all(formula == first for formula in traced.values()):
            return self.trusted(first, traced)
        key = repr(traced)
        if key not in self.sizes:
            self.sizes[key] = self.merged(traced)
        if self.sizes[key] is None:
            lengths = {point: self.value(formula, point) for point, formula in traced.items()}
            self.sizes[key] = self.fitting(
                [one for one in distinct([*self.sizes.values()]) if keys_in(one) and not holes_in(one)], lengths
            )
        return self.sizes[key]

    def merged(self, traced: dict[Point, Formula]) -> Formula:
        kinds = {point: kind_of(formula) for point, formula in traced.items()}
        first = next(iter(traced.values()))
        if len(set(kinds.values())) == 1 and isinstance(first, list):
            parts = [self.size({point: one[at] for point, one in traced.items()}) for at in range(1, len(first))]
            return None if None in parts else [first[0], *parts]
        if len(set(kinds.values())) == 1:
            numbers = [f"{{{hole}}}" for hole in holes_of(traced)]
            candidates: list[Formula] = [*numbers, *([sign, one, 1] for sign in "+-" for one in numbers)]
            candidates += [["**", 2, one] for one in candidates]
            candidates += [one for one in self.plain_counts if keys_in(one) <= set(self.causes(traced))]
            if (found := self.fitting(candidates, traced)) is not None:
                return found
            kinds = {point: repr(formula) for point, formula in traced.items()}
        for key in sorted({formula for formula in traced.values() if isinstance(formula, str)}):
            if all(
                one == key or (one in (0, 1) and self.value(key, point) is bool(one)) for point, one in traced.items()
            ):
                return key  # A flag in place of a number leaves no trace.
        if len(set(kinds.values())) > MOST_BRANCHES:
            return None
        for kind in dict.fromkeys(kinds.values()):
            condition = self.condition({point: own == kind for point, own in kinds.items()})
            if not has_unknown(condition):
                sides = [{p: one for p, one in traced.items() if (kinds[p] == kind) == side} for side in (True, False)]
                return ["if", condition, *map(self.size, sides)]
        return None

    def condition(self, targets: dict[Point, bool], count_formulas: list[Formula] | None = None) -> Formula:
        """It is never true where a target is false, nor false where one is true."""
        if all(targets.values()):
            return True
        causes = self.causes(targets)
        known = self.memory.setdefault(" ".join([*causes, *holes_of(targets)]), [])
        for formula in known:
            values = ((self.value(formula, point), target) for point, target in targets.items())
            if all(value is UNKNOWN or bool(value) == target for value, target in values):
                return formula
        formula = Search(self, targets, causes, count_formulas or []).best()
        if not has_unknown(formula):
            known.append(formula)
        return formula


def holes_of(targets: dict[Point, Any]) -> list[str]:
    return list(HOLES[: len(next(iter(targets))[1])])


def holes_in(formula: Formula) -> set[str]:
    return words_in(formula) - keys_in(formula)


def kind_of(formula: Formula) -> str:
    return f"({formula[0]}" if isinstance(formula, list) else formula if isinstance(formula, str) else "number"


def has_unknown(formula: Formula) -> bool:
    return formula is None or (isinstance(formula, list) and any(map(has_unknown, operands(formula))))


Atom = tuple[Formula, int, int]  # With the points at which it is true, and those at which it is false, as bits.


class Search:
    """For a conjunction of simple conditions on the keys that matter, or for the negation of one."""

    def __init__(self, learner: Learner, targets: dict[Point, bool], causes: list[str], counts: list[Formula]) -> None:
        self.learner = learner
        by_observation: dict[int, set[bool]] = {}
        for (index, _), target in targets.items():
            by_observation.setdefault(index, set()).add(target)
        self.holes = holes_of(targets) if any(len(both) == 2 for both in by_observation.values()) else []
        formulas = distinct([*(one for key in causes for one in self.about(key)), *self.about_numbers(counts)])
        keys = sorted({key for formula in formulas for key in keys_in(formula)})
        states = {index: repr([learner.value(key, (index, ())) for key in keys]) for index in by_observation}
        unlike = {
            (states[point[0]], point[1] if self.holes else (), target): point for point, target in targets.items()
        }
        self.points = list(unlike.values())
        self.true = sum(1 << bit for bit, point in enumerate(self.points) if targets[point])
        self.false = (1 << len(self.points)) - 1 & ~self.true
        texts = [one for key in causes for one in self.about_texts(key, targets)]
        atoms = {atom[1:]: atom for atom in map(self.atom, [*texts, *formulas][::-1])}
        self.atoms = sorted(atoms.values(), key=lambda atom: (-bool(keys_in(atom[0])), len(json.dumps(atom[0]))))
        self.atoms += [(negation(formula), false, true) for formula, true, false in self.atoms]

    def about(self, key: str) -> Iterator[Formula]:
        values = [setting(one.settings, key) for one in self.learner.observations]
        numbers = [f"{{{hole}}}" for hole in self.holes]
        if not any(isinstance(value, str) for value in values):
            yield key
        yield ["is", key, None]
        if any(value is False for value in values):
            yield ["is", key, False]
        if any(isinstance(value, list) and not is_text_list(value) for value in values):
            for number in numbers:
                yield from (["has", key, number], ["has", key, ["+", number, 1]], ["at", key, number])
        for branch in self.learner.branches.get(key, {}).values():
            yield branch
            yield from generalisations(branch, self.holes)

    def about_numbers(self, counts: list[Formula]) -> Iterator[Formula]:
        for hole, count in itertools.zip_longest(self.holes, counts[: len(self.holes)]):
            number = f"{{{hole}}}"
            yield from (["==", number, 0], ["==", number, 1], ["==", number, 2], ["%", number, 2])
            if count is not None:
                yield ["==", ["+", number, 1], count]

    def about_texts(self, key: str, targets: dict[Point, bool]) -> Iterator[Formula]:
        """A text that was never tried leaves the condition unknown."""
        for subject in [key, *(["at", key, f"{{{hole}}}"] for hole in self.holes)]:
            outcomes: dict[str, set[bool]] = {}
            for point in self.points:
                if isinstance(text := self.learner.value(subject, point), str):
                    outcomes.setdefault(text, set()).add(targets[point])
            for side in (True, False) if outcomes else ():
                texts = sorted(text for text in outcomes if side in outcomes[text])
                yield ["among", subject, texts, sorted(outcomes.keys() - texts)]

    def atom(self, formula: Formula) -> Atom:
        true = false = 0
        for bit, point in enumerate(self.points):
            value = self.learner.value(formula, point)
            if value is not UNKNOWN:
                true, false = (true | 1 << bit, false) if value else (true, false | 1 << bit)
        return formula, true, false

    @staticmethod
    def cover(atoms: list[Atom], true: int, false: int) -> tuple[list[Formula], bool]:
        """Atoms that are never false among `true`, and whether one of them is not true at each of `false`."""
        usable = [atom for atom in atoms if not atom[2] & true]
        chosen: list[Formula] = []
        while false and usable:
            best = max(usable, key=lambda atom: ((atom[2] & false).bit_count(), (atom[1] & true).bit_count()))
            if not best[2] & false:
                break
            chosen.append(best[0])
            false &= best[1]
        return chosen, not false

    def best(self) -> Formula:
        for atoms in self.choices():
            parts, is_whole = self.cover(atoms, self.true, self.false)
            others, others_are_whole = self.cover(atoms, self.false, self.true)
            if is_whole and (not others_are_whole or len(parts) <= len(others)):
                return conjunction(parts)
            if others_are_whole:
                return negation(conjunction(others))
        parts, _ = self.cover([atom for atom in self.atoms if keys_in(atom[0])], self.true, self.false)
        # What is left stays unknown, but for where a flag alone settles it.
        left = self.false & ~self.atom(conjunction(parts[:1]))[2]
        for formula, true, _ in self.atoms:
            if (
                isinstance(formula if isinstance(formula, str) else negation(formula), str)
                and true & self.true
                and not true & left
            ):
                return conjunction([*parts[:1], ["if", formula, True, None]])
        return conjunction([*parts[:1], None])

    def choices(self) -> Iterator[list[Atom]]:
        yield self.atoms
        if len(self.atoms) <= MOST_ATOMS_TO_PAIR:
            pairs = itertools.combinations(self.atoms, 2)
            either = [(["not", ["and", negation(a[0]), negation(b[0])]], a[1] | b[1], a[2] & b[2]) for a, b in pairs]
            yield self.atoms + either
