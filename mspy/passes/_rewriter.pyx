"""The walk that folds, merges, prunes and applies rules until nothing changes.

It sweeps the graph in order. An edit wakes the nodes that it may concern, and a later sweep does
real work only at those. The stub beside this file documents what rules may call.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals

from mspy.ir._graph cimport Graph, Node, Value
from mspy.ir._types cimport TensorType
from mspy.passes._patterns cimport Pattern

from mspy.ir import Expr, dims, infer_node
from mspy.passes.folding import SMALL_BYTES
from mspy.passes.portable import Unportable
from mspy.primitives.control.flow import Call

cdef enum:
    REACH = 8  # How far below an edit the root of a pattern may lie.
    FEW_USERS = 2  # Patterns care how many users a value has only up to here.


@cython.final
cdef class Traits:
    """What the walk asks of an operator, worked out once."""

    cdef bint pure, effectful, nested
    cdef list rules


@cython.final
cdef class Site:
    cdef readonly Graph graph
    cdef readonly Node node
    cdef readonly object folder
    cdef object rules, builder
    cdef Node settled  # The last node that this sweep is done with.
    cdef object passed  # The mark of all of them.
    cdef readonly bint nested
    cdef bint first_sweep
    cdef Py_ssize_t fuel
    cdef dict traits, memo, answers
    cdef dict awake  # Node -> how many nodes further down it wakes in turn.
    cdef set stale  # Nodes whose inputs have changed type.
    cdef set distinct  # Small constants that are known to have no twin.
    cdef dict deferred  # The folder's.
    cdef dict computed, known, places  # What comes before `node`, by three kinds of key.
    cdef dict absorbed  # Node -> the removed nodes that it stands for.
    cdef list added, removed

    def __init__(self, Graph graph, rules, folder, bint nested=False):
        self.graph, self.rules, self.folder, self.nested = graph, rules, folder, nested
        self.traits, self.memo, self.awake, self.absorbed = {}, {}, {}, {}
        self.answers = {}
        self.stale, self.distinct, self.removed = set(), set(), []
        self.builder = rules.builder(graph, memo=self.memo)
        self.added, self.deferred = self.builder.added, {} if folder is None else folder.deferred

    @property
    def op(self):
        return self.node.op

    @property
    def output(self):
        return self.node.outputs[0]

    def supports(self, op):
        return self.graph.opset is None or op.to_onnx(self.graph.opset) is not None

    def once(self, function, *arguments):
        key = function, arguments
        if key not in self.answers:
            self.answers[key] = function(*arguments)
        return self.answers[key]

    def value_of(self, type):
        return alive(self.known.get(type))

    def place_of(self, dim):
        cdef Value value = alive(self.places.get(dim.key))
        return None if value is None else (value, value.type.shape.index(dim))

    def inline(self, Graph body, arguments, str prefix=""):
        cdef Node node = self.node._previous
        results = self.graph.splice(body, arguments, self.node)
        node = node._next
        while node is not self.node:
            self.stale.add(node)
            self.awake[node] = REACH
            self.absorbed[node] = [self.node]
            self.share_constants(node)
            if prefix:
                node.name = prefix + node.name
            node = node._next
        self.fuel += 50 * len(body)
        return tuple(results)

    @property
    def emitted(self):
        return len(self.added)

    def exclusive_nodes(self, Py_ssize_t most):
        cdef Node node
        cdef Value value
        cdef list pending = [self.node]
        cdef set found = {self.node}
        while pending and len(found) < most:
            for value in (<Node>pending.pop()).inputs:
                node = None if value is None else value.producer
                if node is None or node in found or len(node.outputs) > 1:
                    continue
                if value.use_count <= len(found) and found.issuperset(value.readers()):
                    found.add(node)
                    pending.append(node)
        return len(found)

    def is_settled(self, Node node):
        return node._mark is self.passed

    def attempt(self, build, Py_ssize_t most):
        cdef Py_ssize_t start = len(self.added)
        try:
            result = build()
        except Unportable:
            result = None
        if result is None or len(self.added) - start > most:
            self.retract(start)
            return None
        return result

    def substitute(self, Value old, Value new):
        self.redirect(old, new)
        self.discard(old.producer)

    def prune(self):
        for node in reversed(self.graph.node_list()):
            self.discard(node)

    def run(self):
        cdef Node node
        # A pair of rules that undid each other would otherwise never end.
        self.fuel = 1000 + 50 * len(self.graph)
        self.settled, self.first_sweep = self.graph.result, True
        self.prune()
        for node in self.graph.node_list():
            self.share_constants(node)
        with self.builder:
            while self.first_sweep or self.awake:
                self.sweep()
                self.first_sweep = False
        self.note_origins()

    cdef void sweep(self) except *:
        cdef Value value
        self.computed, self.known, self.places, self.passed = {}, {}, {}, object()
        for value in self.graph.inputs:
            self.remember(value)
        self.settled = self.graph.result
        while self.settled._next is not self.graph.result:
            self.node = self.settled._next
            if not self.visit(self.node):
                self.settled = self.node
                self.node._mark = self.passed
            PyErr_CheckSignals()
        self.awake.pop(self.graph.result, None)

    cdef Traits traits_of(self, op):
        cdef Traits traits = self.traits.get(op)
        if traits is None:
            traits = self.traits[op] = Traits.__new__(Traits)
            traits.pure, traits.effectful = op.pure, op.effectful
            traits.rules = self.rules.rooted_at(type(op))
            # A function that stays is written back as its file had it.
            traits.nested = bool(op.subgraphs) and not isinstance(op, Call)
        return traits

    cdef bint visit(self, Node node) except -1:
        """Whether the graph has changed at the node."""
        cdef Traits traits = self.traits_of(node.op)
        cdef Py_ssize_t reach = 0 if self.first_sweep else -1
        cdef Value value
        if self.awake:
            reach = self.awake.pop(node, reach)
        if self.removed:
            del self.removed[:]
        if self.discard(node):
            return True
        if self.stale and node in self.stale:
            self.infer_again(node)
        if traits.pure and ((reach >= 0 and self.fold(node)) or self.merge(node)):
            return True
        if self.first_sweep and traits.rules and is_shape_arithmetic(node):
            self.awake[node] = 0  # Most of it is dead by the next sweep, so its rules can wait.
        elif reach >= 0:
            if self.fuel > 0 and self.apply_rules(node, traits.rules):
                return True
            if traits.nested and self.descend(node):
                self.awake[node] = REACH
        if traits.pure:
            self.computed[node.op, node.inputs] = node
        for value in node.outputs:
            self.remember(value)
            if reach > 0:
                self.wake(value, reach - 1)
        return False

    cdef void remember(self, Value value) except *:
        if type(value.type) is not TensorType:
            return
        cdef TensorType kind = <TensorType>value.type
        if kind.items is not None:
            self.known[kind] = value
        for dim in kind._shape or ():  # A dim's key hashes faster than the dim does.
            if type(dim) is not int and alive(self.places.get(dim.key)) is None:
                self.places[dim.key] = value

    cdef void wake(self, Value value, Py_ssize_t reach) except *:
        for user in value.readers():
            if <Py_ssize_t>self.awake.get(user, -1) < reach:
                self.awake[user] = reach

    cdef void infer_again(self, Node node) except *:
        cdef Value value
        self.stale.discard(node)
        before = [value.type for value in node.outputs]
        infer_node(node, self.memo)
        for value, kind in zip(node.outputs, before):
            if value.type != kind:
                self.stale.update(value.readers())
                self.wake(value, REACH)

    cdef bint fold(self, Node node) except -1:
        cdef Value value
        cdef bint constant = True
        for value in node.inputs:
            if value is not None and value.constant is None and value not in self.deferred:
                constant = False
                break
        if not constant:
            for value in node.outputs:
                if items_of(value) is None or value.type.concrete is None:
                    return False
        results = self.folder.fold(node, constant, self.nested)
        if results is None:
            return False
        self.replace(node, results)
        return True

    cdef bint merge(self, Node node) except -1:
        """Use an earlier node that does the same, or an earlier value with the same elements."""
        cdef Node twin = self.computed.get((node.op, node.inputs))
        cdef Value value = node.outputs[0] if len(node.outputs) == 1 else None
        if twin is not None and twin.graph is not None and len(twin.outputs) >= len(node.outputs):
            self.absorbed.setdefault(twin, []).append(node)
            self.replace(node, twin.outputs)
            return True
        if value is not None and items_of(value) is not None:
            value = alive(self.known.get(value.type))
            if value is not None:
                self.replace(node, (value,))
                return True
        return False

    cdef bint descend(self, Node node) except -1:
        """Rewrite the node's subgraphs, and tell whether one of them has lost nodes."""
        cdef Py_ssize_t lost = 0
        for inner in node.op.subgraphs:
            if inner.typed:
                inner.opset = self.graph.opset  # A body that a transform built names none.
                lost += len(inner)
                Site(inner, self.rules, self.folder, True).run()
                lost -= len(inner)
        return lost > 0

    cdef bint apply_rules(self, Node node, list rules) except -1:
        cdef Pattern pattern
        if not rules:
            return False
        self.builder.before = node
        for pattern, function in rules:
            try:
                results = pattern.apply(node, function, self)
            except Unportable:
                results = None
            if results is not None:
                self.fuel -= 1
                self.replace(node, results if type(results) is tuple else (results,))
                self.adopt(node)
                return True
            if self.added:
                self.retract(0)
        return False

    cdef void retract(self, Py_ssize_t start) except *:
        """Take back what a rule emitted before it declined."""
        while len(self.added) > start:
            self.graph.remove(self.added.pop())

    cdef void replace(self, Node node, tuple results) except *:
        for old, new in zip(node.outputs, results):
            if new is not None:
                self.redirect(old, new)
        self.discard(node, True)

    cdef void redirect(self, Value old, Value new) except *:
        if new.constant is not None:
            new.name = new.name or old.name
            new = new if self.folder is None else self.folder.canonical(new, self.graph)
        elif not new.name and new.producer is not None:
            new.name, new.declared, new.source = old.name, old.declared, old.source
            # What was known of the old value is as true of the new one.
            if new.type != old.type and vagueness(old.type) <= vagueness(new.type):
                new.type = old.type
        if new.type != old.type:
            self.stale.update(old.readers())
        self.wake(old, REACH)
        old.replace_uses(new)

    cdef bint discard(self, Node root, bint replaced=False) except -1:
        """Remove a node if nothing needs it, and then whatever only it needed."""
        cdef Node node
        cdef Value value
        if not (replaced or self.is_dead(root)):
            return False
        cdef list pending = [root]
        while pending:
            node = pending.pop()
            if node is not root and not self.is_dead(node):
                continue
            if node is self.settled:
                self.settled = node._previous
            inputs = node.inputs
            self.graph.remove(node)
            self.removed.append(node)
            self.awake.pop(node, None)
            for value in inputs:
                if value is None:
                    continue
                if value.use_count <= FEW_USERS:
                    self.wake(value, REACH)
                if not value.use_count and value.producer is not None:
                    pending.append(value.producer)
        return True

    cdef bint is_dead(self, Node node) except -1:
        cdef Value value
        for value in node.outputs:
            if value.use_count:
                return False
        return node.graph is not None and not self.traits_of(node.op).effectful

    cdef void adopt(self, Node root) except *:
        """Name the nodes that a rule made after those that it removed, like after like."""
        cdef Node node, old
        cdef list spare = self.removed[:], unnamed = []
        for node in self.added:
            if node.graph is None:
                continue
            node.origins, self.absorbed[node], self.awake[node] = (), self.removed[:], REACH
            self.share_constants(node)
            for old in spare:
                if type(old.op) is type(node.op):
                    node.name, node.source = old.name, old.source if old.op is node.op else None
                    spare.remove(old)
                    break
            else:
                unnamed.append(node)
        if unnamed and root in spare:
            (<Node>unnamed.pop()).name = root.name
        for node in unnamed:
            node.name = f"{root.name[:200]}_{node.op.display_name}"
        del self.added[:]

    cdef void share_constants(self, Node node) except *:
        cdef Value value
        if self.folder is None:
            return
        for value in node.inputs:
            if value is not None and value.constant is not None and value not in self.distinct:
                twin = self.folder.canonical(value, self.graph)
                value.replace_uses(twin)
                if twin.constant.nbytes <= SMALL_BYTES:
                    self.distinct.add(twin)

    cdef void note_origins(self) except *:
        cdef Node node, other
        for node in self.absorbed:
            if node.graph is None:
                continue
            found, pending = {node: None}, [node]
            while pending:
                fresh = [n for n in self.absorbed.get(pending.pop(), ()) if n not in found]
                found.update(dict.fromkeys(fresh))
                pending += fresh
            node.origins = tuple(dict.fromkeys([name for other in found for name in other.origins]))


cdef bint is_shape_arithmetic(Node node) except -1:
    return len(node.outputs) > 0 and items_of(node.outputs[0]) is not None


cdef inline tuple items_of(Value value):
    return (<TensorType>value.type).items if type(value.type) is TensorType else None


cdef Value alive(Value value):
    if value is None or (value.producer is not None and value.producer.graph is None):
        return None
    return value


cdef double vagueness(kind) except -1:
    """Orders types by how much they leave unknown."""
    if type(kind) is not TensorType or not kind.ranked:
        return float("inf")
    unknown = [dim for dim in kind.shape if type(dim) is Expr and not dims.is_known(dim)]
    return len(unknown) + (0.5 if kind.items is None else 0)
