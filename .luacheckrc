-- Redis's Lua, and the names that ledger/library.py replaces with their values.
std = "lua51"
max_line_length = 120
read_globals = {
  "redis", "cjson", "cmsgpack",
  "Const", "Field", "Key", "Kind", "ListKind", "Phase", "Reply", "Role", "RunKey", "RunStatus", "Status",
}
