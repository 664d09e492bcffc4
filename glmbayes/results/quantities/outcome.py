"""How titles, axes and sentences name the outcome."""

import ast

from ...names import Event, Name, Text
from ..state import FitState


def name_outcome(state: FitState, with_event: bool = False) -> Text:
    """`time` for `Surv(time, dead)`, and `dead` for `cbind(dead, alive)`.

    `with_event` adds the level of a binary outcome that is the event. A label for the whole left
    side of the formula takes precedence.
    """
    spec, name = state.design.spec, state.outcome_label

    def get_source(node: ast.expr) -> str:
        return spec.formula.get_label(ast.unparse(node))

    node = ast.parse(spec.formula.response, mode="eval").body
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "I" and node.args:
        node = node.args[0]
    match node:
        case ast.Call(ast.Name("Surv"), [first, *_]) if "interval2" not in spec.formula.response:
            return Text(Name(get_source(first)), key=name)
        case ast.Call(_, [first, _], []) if spec.counts_successes:
            return Text(Name(get_source(first)), key=name)
    _, event = state.family.describe_outcome(name, spec.counts_successes) or ("", "")
    level = event.removeprefix(f"{name} = ")
    match node:
        case ast.Compare(left, [ast.Eq()], [ast.Constant(value)]) if level == "1":
            variable = get_source(left)
            return Text(Name(variable), " = ", Name(str(value), variable), key=name)
        case ast.Compare() if level == "1":
            return Text(Name(get_source(node)), key=name)
    return Text(Event(name, level) if with_event and level != event else Name(name))
