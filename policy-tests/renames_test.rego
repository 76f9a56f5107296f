package callgate.renames_test # regal ignore:directory-package-mismatch

import data.callgate.renames

denials(backend, from, to) := found if {
	ends := {"source": {"extensions": [from]}, "destination": {"extensions": [to]}}
	call := {"backend": backend, "facts": {"by_argument": ends}}

	# regal ignore:unresolved-reference,with-outside-test-context
	found := count(renames.deny) with input as call with data.lists.asset_extensions as ["stl"]
}

test_the_list_says_what_an_asset_is if denials("files", "stl", "py") == 1

test_an_upstream_is_left_to_its_own_rules if denials("", "stl", "py") == 0

test_only_the_two_ends_count if {
	ends := {"source": {"extensions": ["txt"]}, "destination": {"extensions": ["md"]}, "icon": {"extensions": ["png"]}}
	count(renames.deny) == 0 with input as {"backend": "files", "facts": {"by_argument": ends}}
}
