package callgate.scope_test # regal ignore:directory-package-mismatch

import data.callgate.scope

refusals(backend, facts, work) := found if {
	call := {"backend": backend, "tool": {"access": "write"}, "facts": facts, "context": {"work": work}}

	# regal ignore:with-outside-test-context
	denials := scope.deny with input as call
	found := {denial.id: denial.message | some denial in denials}
}

test_without_a_task_the_refusal_says_what_to_declare if {
	message := refusals("redis", {"changes": {"keys": ["b", "a"]}}, {"active": false})["scope.task"]
	message == `A change needs a task. Call begin_work with the user's request and {"keys":["a","b"]}, then try again.`
}

test_with_nothing_to_declare_it_asks_only_for_a_task if {
	message := refusals("postgres", {"sql": {"writes": []}}, {"active": false})["scope.task"]
	message == "A change needs a task. Call begin_work with the user's request, then try again."
}

test_in_a_task_it_names_only_what_is_missing if {
	facts := {"changes": {"tables": ["a", "b", "c"]}, "deletes": ["c"]}
	refusals("postgres", facts, {"active": true, "tables": ["a"]}) == {"scope.declared": concat(" ", [
		"The task did not declare this.",
		`Call begin_work again with what you declared and {"deletes":["c"],"tables":["b"]}.`,
		"List under `deletes` only what the user asked you to delete.",
	])}
}

test_a_tool_that_gives_no_facts_is_refused if {
	object.keys(refusals("redis", {}, {"active": true})) == {"scope.unknown"}
}

test_any_one_of_the_facts_is_enough if {
	every fact in ["sql", "changes", "deletes"] {
		count(refusals("postgres", {fact: {}}, {"active": true})) == 0
	}
}

test_an_upstream_is_left_to_its_own_rules if count(refusals("", {"sql": {"cascades": true}}, {"active": false})) == 0

test_a_select_that_turns_out_to_write_is_a_write if {
	facts := {"sql": {"read_only": true}, "changes": {"tables": ["a"]}}
	object.keys(refusals("postgres", facts, {"active": false})) == {"scope.task"}
}

test_an_upstream_is_not_held_to_a_running_task if {
	count(refusals("", {"changes": {"tables": ["a"]}}, {"active": true, "tables": []})) == 0
}
