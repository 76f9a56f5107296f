"""Whether a WHERE picks rows at all. This catches slips such as `WHERE 1=1`: no parser can know what `id > 0` picks."""

from typing import Any

from callgate_backends.sql.nodes import Node, names

_POSITIONS = frozenset({"location", "list_start", "list_end", "rexpr_list_start", "rexpr_list_end"})


def narrows(condition: Node | None, target: Node, *, negated: bool = False) -> bool:
    """It turns on the rows of the target, a RangeVar, or it is plainly false."""
    if not condition:
        return False
    ((node_type, node),) = condition.items()
    if node_type == "BoolExpr":
        if node["boolop"] == "NOT_EXPR":
            return narrows(node["args"][0], target, negated=not negated)
        combine = any if (node["boolop"] == "AND_EXPR") != negated else all
        return combine(narrows(one, target, negated=negated) for one in node["args"])
    if node_type == "A_Const" and "boolval" in node:
        return bool(node["boolval"]) == negated
    if node_type == "A_Expr" and _shape(node.get("lexpr")) == _shape(node["rexpr"]):
        return False
    name = target["alias"]["aliasname"] if "alias" in target else target["relname"]
    return node_type == "CurrentOfExpr" or _mentions(condition, name, in_subquery=False)


def _mentions(value: Any, table: str, *, in_subquery: bool) -> bool:
    if type(value) is list:
        return any(_mentions(one, table, in_subquery=in_subquery) for one in value)
    if type(value) is not dict:
        return False
    if "ColumnRef" in value:
        *owner, _ = names(value["ColumnRef"]["fields"])
        return owner[-1] == table if owner else not in_subquery
    return any(_mentions(one, table, in_subquery=in_subquery or key == "subselect") for key, one in value.items())


def _shape(value: Any) -> Any:
    if type(value) is dict:
        return {key: _shape(one) for key, one in value.items() if key not in _POSITIONS}
    return [_shape(one) for one in value] if type(value) is list else value
