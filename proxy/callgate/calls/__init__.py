"""The call, and the stages that every call passes whatever its target: admission, judgement and the record."""
