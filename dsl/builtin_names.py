"""The names that the language itself provides. The compiler gives them their meaning."""

ELEMENT_TYPES = ("f32", "f64", "i32", "i64", "bool")

REDUCERS = ("sum", "prod", "max", "min", "any", "all", "argmax", "argmin")

CONSTANTS = frozenset({"math", *ELEMENT_TYPES})

FUNCTIONS = frozenset(
    {"abs", "all", "any", "enumerate", "float", "int", "is_fixed", "is_int", "is_list"}
    | {"is_number", "len", "max", "min", "prod", "range", "sum", "zip"}
)
