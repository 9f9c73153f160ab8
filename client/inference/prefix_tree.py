"""Token sequences stored so that a prefix which several share is stored once."""

from collections.abc import Iterable

ROOT = -1


class PrefixTree:
    """A node is an index into the three lists, and always comes after its parent."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.parents: list[int] = []
        self.positions: list[int] = []
        self._children: dict[tuple[int, int], int] = {}

    def __len__(self) -> int:
        return len(self.tokens)

    def child(self, node: int, token: int) -> int | None:
        return self._children.get((node, token))

    def add(self, tokens: Iterable[int], after: int = ROOT) -> list[int]:
        """The node of each token, in a sequence that continues from the node `after`."""
        nodes = []
        for token in tokens:
            node = self._children.setdefault((after, token), len(self))
            if node == len(self):
                self.tokens.append(token)
                self.parents.append(after)
                self.positions.append(0 if after == ROOT else self.positions[after] + 1)
            nodes.append(node)
            after = node
        return nodes

    def path(self, node: int) -> list[int]:
        """The nodes from the start of the sequence to this one."""
        nodes = []
        while node != ROOT:
            nodes.append(node)
            node = self.parents[node]
        return nodes[::-1]

    def trunk_and_twigs(self, first: int) -> tuple[list[int], list[list[int]]]:
        """The nodes from `first` on: those that lead to several leaves, and each leaf's own."""
        leaves: dict[int, list[int] | None] = {}
        for node in reversed(range(first, len(self))):
            twig, parent = leaves.setdefault(node, []), self.parents[node]
            if twig is not None:
                twig.insert(0, node)
            leaves[parent] = None if parent in leaves else twig
        nodes = range(first, len(self))
        twigs = [twig for node in nodes if (twig := leaves[node]) and twig[0] == node]
        return [node for node in nodes if leaves[node] is None], twigs
