"""The table's entry for one class, from what was observed of it."""

from typing import Any

from .formulas import UNKNOWN, Formula
from .learning import Learner, Point
from .names import Numbers, find_patterns, glob_for, lists_in, pattern_for, prefix_changes, unique
from .saving import SPELLINGS, STACKED, Saving
from .watching import Observation

Json = dict[str, Any]


class ClassDescriber:
    def __init__(self, observations: list[Observation], saving: Saving, memory: dict[str, list[Formula]]) -> None:
        self.observations, self.saving = observations, saving
        self.learner = Learner(observations, memory)
        self.patterns = find_patterns(observations)
        self.names: dict[str, dict[Point, str]] = {}
        for index, observation in enumerate(observations):
            for name in observation.shapes:
                pattern, numbers = self.patterns[name]
                self.names.setdefault(pattern, {})[index, numbers] = name
        self.lengths: dict[str, dict[Point, int]] = {}
        for pattern, names in self.names.items():
            for depth, start in enumerate(lists_in(pattern)):
                lengths = self.lengths.setdefault(start, {})
                for index, numbers in names:
                    outer = index, numbers[:depth]
                    lengths[outer] = max(lengths.get(outer, 0), numbers[depth] + 1)
        self.counts = {start: self.learner.count(lengths) for start, lengths in self.lengths.items()}

    def describe(self) -> Json:
        entry: Json = {"prefix": self.saving.prefix, "blocks": self.blocks(), "ties": self.ties()}
        entry |= self.spellings() | {"packings": self.packings()}
        for pattern, names in self.names.items():
            for mark in sorted(set.union(*(self.saving.marks[name] for name in set(names.values())))):
                entry.setdefault(mark, []).append(pattern)
        entry |= {"ignored": sorted(map(glob_for, self.saving.ignored)), "towers": self.saving.towers}
        return {key: value for key, value in entry.items() if value}

    def points_in(self, lists: list[str]) -> list[Point]:
        """Wherever the program will ask for a tensor. A list whose length is unknown is as long as the tensors say."""
        points: list[Point] = [(index, ()) for index in range(len(self.observations))]
        for start in lists:
            longer = []
            for point in points:
                count = self.learner.value(self.counts[start], point)
                if count is UNKNOWN or type(count) is not int:
                    count = self.lengths[start].get(point, 0)
                longer += [(point[0], (*point[1], number)) for number in range(count)]
            points = longer
        return points

    def blocks(self) -> list[Json]:
        """Tensors that come together. The base model's are kept apart, so that classes can share them."""
        groups: dict[Any, list[str]] = {}
        for pattern, names in self.names.items():
            tower = next((start for start in self.saving.towers if pattern.startswith(start)), "")
            key = tuple(lists_in(pattern)), frozenset(names), pattern.startswith(self.saving.prefix), tower
            groups.setdefault(key, []).append(pattern)
        blocks = []
        for (lists, present, *_), patterns in groups.items():
            counts = [self.counts[start] for start in lists]
            condition = self.learner.condition({point: point in present for point in self.points_in(lists)}, counts)
            block: Json = {"counts": counts} if counts else {}
            block |= {} if condition is True else {"if": condition}
            blocks.append(block | {"shapes": {pattern: self.shape(pattern) for pattern in patterns}})
        return blocks

    def shape(self, pattern: str) -> list[Formula] | None:
        traced = {point: self.observations[point[0]].formulas[name] for point, name in self.names[pattern].items()}
        ranks = {len(formulas) for formulas in traced.values()}
        if len(ranks) > 1:
            return None
        return [self.learner.size({point: one[axis] for point, one in traced.items()}) for axis in range(min(ranks))]

    def ties(self) -> list[Json]:
        pairs: dict[tuple[str, str], dict[int, dict[str, str]]] = {}
        for index, observation in enumerate(self.observations):
            for copy, original in observation.ties.items():
                pair = self.patterns[copy][0], self.patterns[original][0]
                pairs.setdefault(pair, {}).setdefault(index, {})[copy] = original
        return [self.tie(*pair, seen) for pair, seen in pairs.items()]

    def tie(self, copy: str, original: str, seen: dict[int, dict[str, str]]) -> Json:
        """The copies go to the originals in turn. Where both have one pattern, `cycle` counts the originals."""
        lists: list[dict[int, list[str]]] = [{}, {}]
        for by_observation, pattern in zip(lists, (copy, original), strict=True):
            for (index, _), name in sorted(self.names[pattern].items()):
                by_observation.setdefault(index, []).append(name)
        copies, originals = lists
        cycles = {index: len(originals[index]) - (len(ties) if copy == original else 0) for index, ties in seen.items()}
        tie: Json = {"copy": copy, "of": original}
        if copy == original:
            tie["cycle"] = self.learner.count({(index, ()): cycle for index, cycle in cycles.items()})
        if copy != original and {len(ties) for ties in seen.values()} == {1} and any(len(copies[i]) > 1 for i in seen):
            tie["only_first"] = True
            copies = {index: names[:1] for index, names in copies.items()}
        targets: dict[Point, bool] = {}
        for index in copies.keys() & originals.keys():
            cycle = cycles.get(index) or self.learner.value(tie.get("cycle", len(originals[index])), (index, ()))
            if type(cycle) is not int or cycle < 1:
                continue
            turns = {name: originals[index][at % cycle] for at, name in enumerate(copies[index])}
            expected = {name: other for name, other in turns.items() if name != other}
            if seen.get(index, expected) != expected:
                return {"copy": copy, "of": original, "cycle": None, "if": None}
            if expected:
                targets[index, ()] = index in seen
        return tie | {"if": self.learner.condition(dict(sorted(targets.items())))}

    def generalised(self, names: dict[str, str]) -> str:
        by_numbers: dict[Numbers, str] = {self.patterns[name][1]: other for name, other in names.items()}
        pattern = pattern_for(by_numbers)
        if pattern is None:
            raise ValueError(f"the name under which it saves '{next(iter(names))}' depends on the number in it")
        return pattern

    def spellings(self) -> Json:
        maps = []
        for at in range(len(SPELLINGS)):
            new_names = {
                pattern: self.generalised({name: self.saving.spellings[name][at] for name in unique(names.values())})
                for pattern, names in self.names.items()
            }
            maps.append(prefix_changes(new_names))
        return dict(zip(SPELLINGS, maps if maps[1] else maps[:1], strict=False))

    def packings(self) -> list[Json]:
        groups: dict[tuple[str, ...], list[Any]] = {}
        for packing in self.saving.packings:
            if all(name in self.patterns for name in packing.names):
                groups.setdefault(tuple(self.patterns[name][0] for name in packing.names), []).append(packing)
        rules = []
        for patterns, packings in groups.items():
            saved = [
                self.generalised({one.names[0]: one.saved[at] for one in packings}).replace(STACKED, "{expert}")
                for at in range(len(packings[0].saved))
            ]
            rule = {"match": list(patterns), "to": saved} | packings[0].rule
            if "parts" in rule.get("sizes", ()):
                rule["sizes"] = rule["sizes"] | {"width": (self.shape(patterns[0]) or [None])[-1]}
            rules.append(rule)
        return rules
