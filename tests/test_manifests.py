"""The manifests in deploy/ against KServe's own schemas, from the checkout of KServe that STOKER_KSERVE names."""

import os
from pathlib import Path

import pytest

import binding


def closed(schema):
    """Kubernetes drops or refuses a field that a schema does not name, where JSON Schema would let it pass."""
    if not isinstance(schema, dict):
        return schema
    inner = {key: closed(value) for key, value in schema.items()}
    is_closed = schema.get("type") == "object" and "properties" in schema
    if is_closed and not schema.get("x-kubernetes-preserve-unknown-fields"):
        inner.setdefault("additionalProperties", False)
    return inner


@pytest.mark.parametrize("name", ["serving-runtime", "inference-service"])
def test_a_manifest_passes_kserves_schema_and_a_misspelt_one_does_not(name):
    if "STOKER_KSERVE" not in os.environ:
        pytest.skip("set STOKER_KSERVE to a checkout of kserve/kserve, and run `make .venv/clusters.group`")
    import jsonschema
    import yaml

    text = (binding.ROOT / "deploy" / f"{name}.yaml").read_text()
    manifest = yaml.safe_load(text)
    group, version = manifest["apiVersion"].split("/")
    definition = Path(os.environ["STOKER_KSERVE"], "config/crd/full", f"{group}_{manifest['kind'].lower()}s.yaml")
    versions = yaml.load(definition.read_text(), yaml.CSafeLoader)["spec"]["versions"]
    (schema,) = (each["schema"]["openAPIV3Schema"] for each in versions if each["name"] == version)
    validator = jsonschema.Draft4Validator(closed(schema))
    validator.validate(manifest)
    assert not validator.is_valid(yaml.safe_load(text.replace("limits:", "limit:")))
