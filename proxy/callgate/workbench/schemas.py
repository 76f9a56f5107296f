"""The JSON Schemas that editors use."""

import json

from callgate.config import config_schema
from callgate.policy.input_schema import INPUT_SCHEMA
from callgate.policy.load import POLICY_SCHEMA
from callgate.workbench.cases import TESTS_SCHEMA

SCHEMAS = {"config": config_schema(), "policy": POLICY_SCHEMA, "tests": TESTS_SCHEMA, "input": INPUT_SCHEMA}


def schema_text(name: str) -> str:
    return json.dumps(SCHEMAS[name], indent=2) + "\n"
