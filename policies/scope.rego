# METADATA
# description: Writes to a site's database and Redis stay within what the task declared in begin_work.
# entrypoint: true
# custom:
#   control: request-scope
#   tools: [execute_db, "*_rows", "*redis*"]
package callgate.scope # regal ignore:directory-package-mismatch

deny contains {"id": "scope.task", "message": message} if {
	writes
	not has_task
	message := sprintf("A change needs a task. Call begin_work with the user's request%s, then try again.%s", [
		and_missing,
		caution,
	])
}

deny contains {"id": "scope.declared", "message": message} if {
	writes
	has_task
	count(missing) > 0
	message := sprintf("The task did not declare this. Call begin_work again with what you declared%s.%s", [
		and_missing,
		caution,
	])
}

deny contains {
	"id": "scope.cascade",
	"message": "This reaches tables that it does not name. Leave out CASCADE, and name each table or object.",
} if {
	writes
	input.facts.sql.cascades
}

deny contains {"id": "scope.unknown", "message": "The tool does not say what it would change."} if {
	writes
	count(object.filter(input.facts, ["sql", "changes", "deletes"])) == 0
}

writes if {
	input.backend in {"postgres", "redis"}
	input.tool.access == "write"
	not only_reads
}

# A SELECT from a view may turn out to write.
only_reads if {
	input.facts.sql.read_only
	count(changed) == 0
}

has_task if input.context.work.active

deleted contains name if some name in input.facts.deletes

deleted contains label(target) if {
	some kind in ["deletes", "drops"]
	some target in input.facts.sql[kind]
}

changed contains ["tables", label(table)] if some table in input.facts.sql.writes

changed contains [field, name] if {
	some field, names in input.facts.changes
	some name in names
}

# What is deleted from needs to stand only under `deletes`.
undeclared contains [field, name] if {
	some [field, name] in changed
	not name in deleted
	not declared(field, name)
}

undeclared contains ["deletes", name] if {
	some name in deleted
	not declared("deletes", name)
}

missing[field] := names if {
	some field in ["tables", "keys", "deletes"]
	names := sort([name | some [kind, name] in undeclared; kind == field])
	count(names) > 0
}

declared(field, name) if name in input.context.work[field]

declared(field, name) if {
	input.backend == "postgres"
	concat(".", ["public", name]) in input.context.work[field]
}

label(table) := table.name if table.schema == "public"

label(table) := concat(".", [table.schema, table.name]) if table.schema != "public"

default and_missing := ""

and_missing := sprintf(" and %s", [json.marshal(missing)]) if count(missing) > 0

default caution := ""

caution := " List under `deletes` only what the user asked you to delete." if missing.deletes
